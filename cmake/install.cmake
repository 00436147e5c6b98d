# The package that find_package(fusewright) finds. It refers to nothing outside its prefix.

include(CMakePackageConfigHelpers)

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/fusewright")
install(TARGETS fusewright_inspect)
install(TARGETS fusewright fusewright_runtime EXPORT fusewright INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(EXPORT fusewright NAMESPACE fusewright:: FILE fusewrightConfig.cmake
        DESTINATION "${package_folder}")
write_basic_package_version_file(fusewrightConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/fusewrightConfigVersion.cmake" DESTINATION "${package_folder}")

install(CODE "set(sources [[${PROJECT_SOURCE_DIR}/csrc]])
              set(staging [[${PROJECT_BINARY_DIR}/public_headers]])
              set(destination [[${CMAKE_INSTALL_INCLUDEDIR}]])")
install(SCRIPT "${CMAKE_CURRENT_LIST_DIR}/install_headers.cmake")
