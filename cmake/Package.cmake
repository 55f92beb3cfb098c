# What find_package(opdock) and pkg-config read, and what CPack makes. All work after a move.

include(CMakePackageConfigHelpers)

install(TARGETS opdock_headers EXPORT opdock)
install(EXPORT opdock NAMESPACE opdock:: FILE opdockTargets.cmake DESTINATION lib/cmake/opdock)
write_basic_package_version_file(opdockConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/opdockConfig.cmake.in opdockConfig.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/opdockConfig.cmake cmake/opdockFunctions.cmake
  ${PROJECT_BINARY_DIR}/opdockConfigVersion.cmake DESTINATION lib/cmake/opdock)

foreach(name opdock opdock-sdk)
  configure_file(cmake/${name}.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION lib/pkgconfig)
endforeach()

install(DIRECTORY configs/ DESTINATION share/opdock)
install(FILES LICENSE DESTINATION share/doc/opdock RENAME copyright)

# The component that the wheel and the tarball add, so that they need no libyaml where they land.
find_file(OPDOCK_YAML_LIBRARY libyaml-0.so.2 HINTS ${YAML_LIBDIR})
find_file(OPDOCK_YAML_LICENSE NAMES copyright License LICENSE NO_DEFAULT_PATH
  PATHS ${YAML_PREFIX}/share PATH_SUFFIXES doc/libyaml-0-2 licenses/libyaml)
set(carried COMPONENT libyaml EXCLUDE_FROM_ALL)
if(OPDOCK_YAML_LIBRARY)
  file(REAL_PATH ${OPDOCK_YAML_LIBRARY} yaml_library)
  install(FILES ${yaml_library} DESTINATION lib RENAME libyaml-0.so.2 ${carried})
else()
  message(STATUS "opdock: no libyaml-0.so.2, so a wheel or tarball will not carry it")
endif()
if(OPDOCK_YAML_LICENSE)
  install(FILES ${OPDOCK_YAML_LICENSE} DESTINATION share/doc/opdock RENAME libyaml-copyright
    ${carried})
else()
  message(STATUS "opdock: set OPDOCK_YAML_LICENSE before you pass a wheel or tarball on")
endif()

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_SOURCE_DIR}/cmake/Generators.cmake)
set(CPACK_PACKAGE_FILE_NAME opdock-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_CONTACT "The opdock project")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "The library, its plugins and headers, and the opdock command.")
# Not from dpkg-shlibdeps, which would demand what only optional plugins need.
execute_process(COMMAND getconf GNU_LIBC_VERSION OUTPUT_VARIABLE libc ERROR_QUIET)
string(REGEX MATCH [0-9.]+ libc "${libc}")
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= ${libc}), libstdc++6, libyaml-0-2")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libssl3) # for a config's sha256
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "ocl-icd-libopencl1, libopenmpi3")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_BINARY_DIR}/triggers)
file(WRITE ${PROJECT_BINARY_DIR}/triggers "activate-noawait ldconfig\n")
include(CPack)
