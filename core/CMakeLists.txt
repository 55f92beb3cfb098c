add_library(opdock_engine OBJECT
  src/api.c src/arena.c src/call.c src/case.c src/comm.c src/config.c src/context.c src/device.c
  src/discovery.c src/document.c src/error.c src/explain.c src/fallback.c src/flags.c
  src/library.c src/links.c src/list.c src/manifest.c src/meeting.c src/memory.c src/node.c
  src/op.c src/overlap.c src/plugin.c src/probe.c src/profile.c src/record.c src/route.c
  src/rules.c src/scope.c src/spell.c src/tables.c src/tally.c src/trial.c src/tuning.c
  src/unmatched.c src/validate.c src/words.c)
target_include_directories(opdock_engine INTERFACE src)
target_compile_definitions(opdock_engine PRIVATE
  OPDOCK_VERSION="${PROJECT_VERSION}" OPDOCK_DEFAULT_DEVICE="cpu")
target_link_libraries(opdock_engine PUBLIC
  opdock_sdk PkgConfig::YAML Threads::Threads ${CMAKE_DL_LIBS})

add_library(opdock SHARED)
add_library(opdock::opdock ALIAS opdock)
set_target_properties(opdock PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
target_link_libraries(opdock PUBLIC opdock_headers PRIVATE opdock_engine opdock_ops)
# Each copy of the library calls its own functions, should a process load two.
target_link_options(opdock PRIVATE LINKER:-Bsymbolic-functions)

add_executable(opdock_probe src/probe_main.c)
set_target_properties(opdock_probe PROPERTIES
  OUTPUT_NAME opdock-probe RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/opdock)
target_link_libraries(opdock_probe PRIVATE opdock_engine opdock_ops)
add_custom_command(TARGET opdock_probe POST_BUILD COMMAND chmod o-w $<TARGET_FILE:opdock_probe>)

# They look only for a libyaml that is carried. Left to itself, CMake would pad the build's path with
# empty entries, which mean the working directory.
set_target_properties(opdock PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
set_target_properties(opdock_probe PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/..)

install(TARGETS opdock EXPORT opdock LIBRARY DESTINATION lib)
install(TARGETS opdock_probe RUNTIME DESTINATION lib/opdock)
install(DIRECTORY include/ DESTINATION include)
