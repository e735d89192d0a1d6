# Both are used as headers only. Their CMake packages differ between distributions, or would link a library.
find_path(RDMASHIM_RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)
find_path(RDMASHIM_TOML_INCLUDE_DIR toml++/toml.h REQUIRED)

# The profiles are built in, so that the program and the library know them wherever they are copied.
file(GLOB profiles CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/profiles/*.toml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${profiles})
set(rows "")
foreach(profile IN LISTS profiles)
  cmake_path(GET profile STEM name)
  file(READ ${profile} content)
  string(APPEND rows "{\"${name}\", R\"toml(${content})toml\"},\n")
endforeach()
file(CONFIGURE OUTPUT generated/report/gate/shipped_profiles.inc CONTENT "@rows@" @ONLY)
install(FILES ${profiles} DESTINATION ${CMAKE_INSTALL_DATADIR}/rdmashim/profiles)

rdmashim_layer(report STATIC gate fleet)
target_include_directories(rdmashim_report SYSTEM PRIVATE ${RDMASHIM_RAPIDJSON_INCLUDE_DIR} ${RDMASHIM_TOML_INCLUDE_DIR})
set_source_files_properties(gate/profile.cpp PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_link_libraries(rdmashim_report PUBLIC rdmashim_probes)

# RapidJSON 1.1 measures its empty stack by adding to a null pointer.
if(RDMASHIM_SANITIZE)
  set_source_files_properties(reader.cpp json_writer.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=pointer-overflow)
endif()
