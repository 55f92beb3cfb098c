# Functions for building plugins. find_package(opdock) brings them too.

# opdock_add_plugin(NAME MANIFEST SOURCE...)
# Makes the target opdock_NAME: libopdock_NAME.so, with NAME.yaml beside it. @VARIABLES@ in the
# manifest are replaced. The library exports its entry point alone.
function(opdock_add_plugin name manifest)
  set(target opdock_${name})
  set(folder ${CMAKE_CURRENT_BINARY_DIR})
  if(CMAKE_LIBRARY_OUTPUT_DIRECTORY)
    set(folder ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
  endif()
  set(exports ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  file(CONFIGURE OUTPUT ${exports} CONTENT "{ global: opdock_plugin_entry; local: *; };\n")
  add_library(${target} MODULE ${ARGN})
  target_link_libraries(${target} PRIVATE opdock::sdk)
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports} LINKER:--as-needed)
  # Whatever the umask, since opdock refuses what is world-writable.
  add_custom_command(TARGET ${target} POST_BUILD COMMAND chmod o-w $<TARGET_FILE:${target}>)
  configure_file(${manifest} ${folder}/${name}.yaml @ONLY NO_SOURCE_PERMISSIONS)
  install(TARGETS ${target} LIBRARY DESTINATION lib/opdock/plugins)
  install(FILES ${folder}/${name}.yaml DESTINATION lib/opdock/plugins)
endfunction()

# opdock_embed_text(TARGET NAME FILE)
# Lets TARGET include "NAME.h", which holds the file's text as the string NAME.
function(opdock_embed_text target name file)
  get_filename_component(file ${file} ABSOLUTE)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} hex HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/embedded)
  file(CONFIGURE OUTPUT ${folder}/${name}.h CONTENT "static const char @name@[] = \"@escaped@\";\n")
  target_include_directories(${target} SYSTEM PRIVATE ${folder})
endfunction()
