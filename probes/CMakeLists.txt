# RapidJSON is header-only, and its CMake package differs between distributions.
find_path(RDMASHIM_RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)

rdmashim_layer(probes STATIC)
target_include_directories(rdmashim_probes SYSTEM PRIVATE ${RDMASHIM_RAPIDJSON_INCLUDE_DIR})
target_link_libraries(rdmashim_probes PUBLIC rdmashim_compat)
