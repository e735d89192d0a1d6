find_package(GTest REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
include(GoogleTest)

# Test code is many times the size of the product, and its own speed does not matter.
function(rdmashim_unoptimised target)
  target_compile_options(${target} PRIVATE -O0)
endfunction()

# A build with sanitizers or line counts is not one to install or to measure.
if(RDMASHIM_SANITIZE OR RDMASHIM_COVERAGE)
  set(instrumented ON)
  add_compile_definitions(RDMASHIM_INSTRUMENTED)
endif()

# Everything that ctest runs on the build machine.
add_custom_target(host_tests)

add_subdirectory(support)
add_subdirectory(fakes)
add_subdirectory(programs)
add_subdirectory(unit)
add_subdirectory(fleet)
add_subdirectory(cli)
add_subdirectory(mad)
add_subdirectory(properties)
add_subdirectory(fuzz)
add_subdirectory(guest)
add_subdirectory(bench)
