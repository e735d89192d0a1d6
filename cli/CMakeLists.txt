find_package(CLI11 2.1 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(rdmashim_cli ${sources})
set_target_properties(rdmashim_cli PROPERTIES OUTPUT_NAME rdmashim)
target_compile_definitions(rdmashim_cli PRIVATE RDMASHIM_VERSION="${PROJECT_VERSION}")
target_link_libraries(rdmashim_cli PRIVATE rdmashim_probes CLI11::CLI11)
rdmashim_self_contained(rdmashim_cli)
install(TARGETS rdmashim_cli)
