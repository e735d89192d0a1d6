# Each is a whole program, held to the oldest language standard that the headers promise.
function(rdmashim_example name source)
  add_executable(example_${name} ${source})
  set_target_properties(example_${name} PROPERTIES C_EXTENSIONS OFF CXX_STANDARD 17)
  target_compile_options(example_${name} PRIVATE $<$<COMPILE_LANGUAGE:C>:-Wpedantic>)
  target_link_libraries(example_${name} PRIVATE rdmashim::rdmashim ${ARGN})
  add_dependencies(examples example_${name})
endfunction()

add_custom_target(examples)
rdmashim_example(rate_limit rate_limit.c)
rdmashim_example(pingpong pingpong.c)
rdmashim_example(mad_node_info mad_node_info.c)
rdmashim_example(rdma_write rdma_write.cpp)

find_library(RDMASHIM_RDMACM_LIBRARY rdmacm)
if(RDMASHIM_RDMACM_LIBRARY)
  rdmashim_example(rdmacm_read rdmacm_read.cpp ${RDMASHIM_RDMACM_LIBRARY})
endif()
