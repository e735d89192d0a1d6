# doctor, explain and run as a user meets them, and the pages that are made from the tables.
rdmashim_host_tests(cli_tests LIBRARIES rdmashim_report)
target_compile_definitions(cli_tests PRIVATE FAKE_PROVIDER="$<TARGET_FILE:fake_provider>")
add_dependencies(cli_tests test_programs)
