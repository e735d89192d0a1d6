# reports/ holds reports of real kernels, from ci/matrix. They are what schema 1 looked like when it was
# released, so they are never brought up to date.
file(GLOB sources CONFIGURE_DEPENDS *.cpp *.c)
add_executable(fleet_tests ${sources})
target_link_libraries(fleet_tests PRIVATE test_support rdmashim_fakes rdmashim GTest::gtest_main)
rdmashim_unoptimised(fleet_tests)
add_dependencies(fleet_tests rdmashim_cli)
add_dependencies(host_tests fleet_tests)
gtest_discover_tests(fleet_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 180)
