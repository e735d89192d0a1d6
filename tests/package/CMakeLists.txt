rdmashim_host_tests(package_tests)
target_compile_definitions(package_tests PRIVATE RDMASHIM_CMAKE="${CMAKE_COMMAND}" RDMASHIM_CC="${CMAKE_C_COMPILER}"
                                                 RDMASHIM_CXX="${CMAKE_CXX_COMPILER}")
add_dependencies(package_tests examples)
