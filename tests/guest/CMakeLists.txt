# Tests that need a real kernel and a software RDMA device. ci/matrix runs them; ctest does not.
#
# One build runs on every rdma-core release from 28, so it may link only the symbols that 28 has.
# Look up the others with newer_verb() from device.hpp.
find_library(RDMASHIM_IBVERBS_LIBRARY ibverbs REQUIRED)
find_library(RDMASHIM_RDMACM_LIBRARY rdmacm REQUIRED)

file(GLOB guest_test_sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(guest_tests ${guest_test_sources}
               cell.cpp connected_pair.cpp device.cpp isolation.cpp kernel_log.cpp qp_transitions.cpp
               raw_uverbs.cpp report.cpp)
rdmashim_unoptimised(guest_tests)
target_link_libraries(guest_tests PRIVATE test_support GTest::gtest_main ${RDMASHIM_IBVERBS_LIBRARY}
                                          ${RDMASHIM_RDMACM_LIBRARY} ${CMAKE_DL_LIBS})
if(TARGET rdmashim)
  target_link_libraries(guest_tests PRIVATE rdmashim)
endif()
if(TARGET rdmashim_cli)
  add_dependencies(guest_tests rdmashim_cli)
endif()
