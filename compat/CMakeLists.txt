# Both are used as headers only: text.cpp compiles {fmt}'s implementation once.
find_path(RDMASHIM_EXPECTED_INCLUDE_DIR tl/expected.hpp REQUIRED)
find_path(RDMASHIM_FMT_INCLUDE_DIR fmt/format.h REQUIRED)

rdmashim_layer(compat STATIC)
set_source_files_properties(text.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(rdmashim_compat SYSTEM PUBLIC ${RDMASHIM_VERBS_INCLUDE_DIR} ${RDMASHIM_EXPECTED_INCLUDE_DIR}
                                                         ${RDMASHIM_FMT_INCLUDE_DIR})
target_include_directories(rdmashim_compat PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(rdmashim_compat PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# Every layer links this one, and so is counted too.
if(RDMASHIM_COVERAGE)
  target_compile_options(rdmashim_compat PUBLIC --coverage -fprofile-update=atomic )
  target_link_options(rdmashim_compat PUBLIC --coverage LINKER:--wrap=_exit,--wrap=execvp)
  target_sources(rdmashim_compat PRIVATE ${PROJECT_SOURCE_DIR}/tests/support/keep_counts.c)
endif()
