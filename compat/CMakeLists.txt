find_package(tl-expected REQUIRED GLOBAL)
find_package(fmt 9 REQUIRED)

rdmashim_layer(compat STATIC)
# text.cpp compiles {fmt}'s implementation once, so only its headers are needed.
get_target_property(fmt_headers fmt::fmt-header-only INTERFACE_INCLUDE_DIRECTORIES)
target_include_directories(rdmashim_compat SYSTEM PUBLIC ${RDMASHIM_VERBS_INCLUDE_DIR} ${fmt_headers})
target_include_directories(rdmashim_compat PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(rdmashim_compat PUBLIC tl::expected Threads::Threads ${CMAKE_DL_LIBS})
