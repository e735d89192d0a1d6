# Both are used as headers only: text.cpp compiles {fmt}'s implementation once.
find_path(RDMASHIM_EXPECTED_INCLUDE_DIR tl/expected.hpp REQUIRED)
find_path(RDMASHIM_FMT_INCLUDE_DIR fmt/format.h REQUIRED)

rdmashim_layer(compat STATIC)
set_source_files_properties(text.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(rdmashim_compat SYSTEM PUBLIC ${RDMASHIM_VERBS_INCLUDE_DIR} ${RDMASHIM_EXPECTED_INCLUDE_DIR}
                                                         ${RDMASHIM_FMT_INCLUDE_DIR})
target_include_directories(rdmashim_compat PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(rdmashim_compat PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
