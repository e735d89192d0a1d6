find_package(nlohmann_json 3.11 REQUIRED)

rdmashim_layer(probes STATIC)
target_link_libraries(rdmashim_probes PUBLIC rdmashim_compat PRIVATE nlohmann_json::nlohmann_json)
