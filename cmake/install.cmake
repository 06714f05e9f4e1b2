include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/mortar)
install(TARGETS mortar EXPORT mortar-targets)
install(DIRECTORY include/mortar TYPE INCLUDE)
install(EXPORT mortar-targets NAMESPACE mortar:: DESTINATION ${package_dir})
write_basic_package_version_file(mortar-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/mortar-config.cmake ${PROJECT_BINARY_DIR}/mortar-config-version.cmake
        DESTINATION ${package_dir})

# Paths are relative to the file, so that the installed tree can move.
file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/mortar.pc.in mortar.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/mortar.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
