# Management datagrams: against ibsim and OpenSM, and against a fake for what they cannot stage.
set(fakes_dir ${PROJECT_BINARY_DIR}/fakes)

# The program's own dlopen finds the fake already loaded. Its children get the real library unless told otherwise.
function(rdmashim_fake_umad target folder)
  rdmashim_fake_library(${target} SHARED fake_umad.cpp)
  target_compile_definitions(${target} PRIVATE ${ARGN})
  target_link_options(${target} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/fake_umad.map)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ibumad SOVERSION 3
                                             LIBRARY_OUTPUT_DIRECTORY ${fakes_dir}/${folder})
endfunction()

rdmashim_fake_umad(fake_umad umad WITH_REGISTER2)
rdmashim_fake_umad(fake_umad_old umad-old)
rdmashim_fake_library(fake_umad_nodes SHARED fake_nodes.cpp)
target_link_libraries(fake_umad_nodes PRIVATE ${CMAKE_DL_LIBS})

add_executable(mad_tests call_test.cpp command_test.cpp fabric.cpp port_test.cpp probe_test.cpp simulator.cpp
                         simulator_test.cpp)
target_compile_definitions(mad_tests PRIVATE RDMASHIM_FAKES_DIR="${fakes_dir}"
                           RDMASHIM_UMAD2SIM="/usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/umad2sim/libumad2sim.so")
target_link_options(mad_tests PRIVATE LINKER:--no-as-needed)
target_link_libraries(mad_tests PRIVATE test_support rdmashim fake_umad GTest::gtest_main)
rdmashim_unoptimised(mad_tests)
add_dependencies(mad_tests rdmashim_cli example_mad_node_info fake_umad_old fake_umad_nodes)
add_dependencies(host_tests mad_tests)
gtest_discover_tests(mad_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)
