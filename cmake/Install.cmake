# The library, its headers, and relocatable package files for CMake and pkg-config.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/rdmashim)
install(TARGETS rdmashim EXPORT rdmashim)
install(DIRECTORY include/rdmashim TYPE INCLUDE)
install(EXPORT rdmashim NAMESPACE rdmashim:: FILE rdmashim-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(rdmashim-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/rdmashim-config-version.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/rdmashim.pc.in rdmashim.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/rdmashim.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES docs/report.schema.json DESTINATION ${CMAKE_INSTALL_DATADIR}/rdmashim)
install(FILES packaging/rdmashim.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES packaging/rdmashim.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME rdmashim)
install(FILES README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC PATTERN CMakeLists.txt EXCLUDE)

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/Package.cmake)
endif()
