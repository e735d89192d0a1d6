file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(unit_tests ${sources})
target_link_libraries(unit_tests PRIVATE test_support rdmashim_fakes rdmashim GTest::gtest_main)
target_compile_definitions(unit_tests PRIVATE RDMASHIM_CMAKE="${CMAKE_COMMAND}" RDMASHIM_CC="${CMAKE_C_COMPILER}"
                                              RDMASHIM_CXX="${CMAKE_CXX_COMPILER}")
rdmashim_unoptimised(unit_tests)
add_dependencies(unit_tests rdmashim_cli examples)
add_dependencies(host_tests unit_tests)
# The address sanitizer trips over a cancelled thread's stale stack when it takes down its own signal stack.
gtest_discover_tests(unit_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120 ENVIRONMENT ASAN_OPTIONS=use_sigaltstack=0)
