# What find_package(opdock) and pkg-config read. Both work after the tree is moved.

include(CMakePackageConfigHelpers)

install(TARGETS opdock_headers EXPORT opdock)
install(EXPORT opdock NAMESPACE opdock:: FILE opdockTargets.cmake DESTINATION lib/cmake/opdock)
write_basic_package_version_file(opdockConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/opdockConfig.cmake.in opdockConfig.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/opdockConfig.cmake cmake/opdockFunctions.cmake
  ${PROJECT_BINARY_DIR}/opdockConfigVersion.cmake DESTINATION lib/cmake/opdock)

configure_file(cmake/opdock.pc.in opdock.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/opdock.pc DESTINATION lib/pkgconfig)

install(DIRECTORY configs/ DESTINATION share/opdock)
