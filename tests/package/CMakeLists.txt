rdmashim_host_tests(package_tests)
target_compile_definitions(package_tests PRIVATE RDMASHIM_CMAKE="${CMAKE_COMMAND}" RDMASHIM_CC="${CMAKE_C_COMPILER}"
                                                 RDMASHIM_CXX="${CMAKE_CXX_COMPILER}")
add_dependencies(package_tests examples)
target_compile_definitions(package_tests PRIVATE RDMASHIM_PROJECT_VERSION="${PROJECT_VERSION}")

add_executable(no_exceptions programs/no_exceptions.cpp)
set_target_properties(no_exceptions PROPERTIES CXX_STANDARD 17)
target_compile_options(no_exceptions PRIVATE -fno-exceptions -fno-rtti -Wpedantic)
target_link_libraries(no_exceptions PRIVATE rdmashim)
add_dependencies(package_tests no_exceptions)
