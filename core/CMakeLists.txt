add_library(opdock SHARED
  src/api.c src/arena.c src/call.c src/case.c src/comm.c src/config.c src/context.c src/device.c
  src/discovery.c src/document.c src/error.c src/explain.c src/fallback.c src/flags.c
  src/library.c src/links.c src/list.c src/manifest.c src/meeting.c
  src/memory.c src/node.c src/op.c src/overlap.c src/plugin.c src/route.c
  src/rules.c src/scope.c src/tables.c src/trial.c src/validate.c src/words.c)
add_library(opdock::opdock ALIAS opdock)
set_target_properties(opdock PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
target_compile_definitions(opdock PRIVATE
  OPDOCK_VERSION="${PROJECT_VERSION}" OPDOCK_DEFAULT_DEVICE="cpu")
target_link_libraries(opdock
  PUBLIC opdock_headers
  PRIVATE opdock_ops opdock_sdk PkgConfig::YAML Threads::Threads ${CMAKE_DL_LIBS})
# Each copy of the library calls its own functions, should a process load two.
target_link_options(opdock PRIVATE LINKER:-Bsymbolic-functions)

install(TARGETS opdock EXPORT opdock LIBRARY DESTINATION lib)
install(DIRECTORY include/ DESTINATION include)
