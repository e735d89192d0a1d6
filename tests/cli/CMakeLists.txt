# doctor, explain and run as a user meets them, and the pages that are made from the tables.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(cli_tests ${sources})
target_link_libraries(cli_tests PRIVATE test_support rdmashim_fakes rdmashim_probes rdmashim GTest::gtest_main)
target_compile_definitions(cli_tests PRIVATE FAKE_PROVIDER="$<TARGET_FILE:fake_provider>")
rdmashim_unoptimised(cli_tests)
add_dependencies(cli_tests test_programs)
add_dependencies(host_tests cli_tests)
gtest_discover_tests(cli_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)
