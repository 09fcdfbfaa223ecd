# The headers, the library, the built-in models and a relocatable CMake package.
if(SKBUILD)
  set(CMAKE_INSTALL_LIBDIR lib)
endif()
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/featpress)
if(SKBUILD)
  set(model_dir models)  # The same files as the Python package has, which an editable install lacks.
else()
  set(model_dir ${CMAKE_INSTALL_DATADIR}/featpress/models)
endif()
install(DIRECTORY ${featpress_MODEL_DIR}/ DESTINATION ${model_dir} OPTIONAL)

install(TARGETS featpress EXPORT featpress INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY cpp/include/ TYPE INCLUDE)
install(EXPORT featpress NAMESPACE featpress:: FILE featpress-targets.cmake DESTINATION ${package_dir})

configure_package_config_file(cmake/featpress-config.cmake.in featpress-config.cmake
                              INSTALL_DESTINATION ${package_dir} PATH_VARS model_dir)
write_basic_package_version_file(featpress-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/featpress-config.cmake
              ${PROJECT_BINARY_DIR}/featpress-config-version.cmake DESTINATION ${package_dir})
