find_package(rapidcheck REQUIRED)

# The layer and the public C++ header both have an rdmashim::Error, so the two files cannot share a unit.
add_executable(property_tests mask_test.cpp report_test.cpp)
set_target_properties(property_tests PROPERTIES UNITY_BUILD OFF)
target_link_libraries(property_tests PRIVATE test_support rdmashim_fakes rdmashim_probes rdmashim rapidcheck GTest::gtest_main)
rdmashim_unoptimised(property_tests)
add_dependencies(host_tests property_tests)
gtest_discover_tests(property_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 180)
