# The folders are layers: each uses only those before it. tests/python/test_layers.py checks that.
add_library(opdock_engine OBJECT
  src/api.c
  src/base/arena.c src/base/dtypes.c src/base/error.c src/base/file.c
  src/base/log.c src/base/parse.c src/base/services.c src/base/sized.c src/base/suggest.c
  src/base/version.c src/base/yaml_get.c src/base/yaml_read.c
  src/config/config.c src/config/profile.c src/config/rules.c
  src/plugin/carried.c src/plugin/checksum.c src/plugin/config_check.c src/plugin/discovery.c
  src/plugin/dlopen.c src/plugin/flags.c src/plugin/library.c src/plugin/load.c
  src/plugin/manifest.c src/plugin/policy.c src/plugin/probe.c src/plugin/registry.c
  src/plugin/selector.c src/plugin/tables.c src/plugin/verdict_cache.c
  src/device/driver.c src/device/rule_match.c
  src/args/case_format.c src/args/case_parse.c src/args/fresh.c src/args/overlap.c
  src/args/packed.c src/args/tensor.c src/args/validate.c
  src/route/counters.c src/route/profile_apply.c src/route/route.c
  src/comm/bootstrap.c src/comm/comm.c src/comm/transports.c
  src/call/call.c src/call/fallback.c src/call/formats.c src/call/record.c src/call/steps.c
  src/call/verdict.c
  src/context/context.c src/context/definitions.c src/context/device_open.c
  src/context/lookup.c src/context/scope.c src/context/unmatched.c
  src/inspect/counts.c src/inspect/explain.c src/inspect/list.c src/inspect/measure.c
  src/inspect/profile_json.c src/inspect/reference.c)
target_include_directories(opdock_engine PUBLIC src)
target_compile_definitions(opdock_engine PRIVATE
  OPDOCK_VERSION="${PROJECT_VERSION}" OPDOCK_DEFAULT_DEVICE="cpu")
# The plugins that are not probed by default. opdock_add_plugin lists them.
set_property(SOURCE src/plugin/discovery.c PROPERTY COMPILE_DEFINITIONS
  "OPDOCK_SHIPPED_PLUGINS=\"$<JOIN:$<TARGET_PROPERTY:opdock_engine,PLUGINS>,\"$<COMMA>\">\"")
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
add_custom_command(TARGET opdock_probe POST_BUILD
  COMMAND chmod o-w $<TARGET_FILE:opdock_probe> $<TARGET_FILE_DIR:opdock_probe>)

# They look only for a libyaml that is carried. Left to itself, CMake would pad the build's path with
# empty entries, which mean the working directory.
set_target_properties(opdock PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
set_target_properties(opdock_probe PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/..)

install(TARGETS opdock EXPORT opdock LIBRARY DESTINATION lib)
install(TARGETS opdock_probe RUNTIME DESTINATION lib/opdock)
install(DIRECTORY include/ DESTINATION include)
