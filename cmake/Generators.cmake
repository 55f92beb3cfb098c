# CPack reads this once for each kind of package. The tarball carries libyaml; the .deb depends on it.
if(CPACK_GENERATOR STREQUAL TGZ)
  list(GET CPACK_INSTALL_CMAKE_PROJECTS 0 build)
  list(APPEND CPACK_INSTALL_CMAKE_PROJECTS ${build} opdock libyaml /)
endif()
