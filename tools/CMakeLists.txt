# A folder uses only those before it: common, inspect, run, check, bench, tune.
add_library(opdock_command_common STATIC
  common/case_file.c common/cases.c common/classes.c common/command_line.c common/destinations.c
  common/files.c common/json.c common/messages.c common/op_cases.c common/packer.c
  common/queries.c common/rank_threads.c common/ranks.c common/strings.c)
target_include_directories(opdock_command_common PUBLIC .)
target_link_libraries(opdock_command_common
  PUBLIC opdock opdock_sdk PkgConfig::YAML PRIVATE Threads::Threads)

# The buffers and the timing loop, which the programs in the top-level bench/ also use.
add_library(opdock_timing STATIC
  bench/bench_buffers.c bench/buffer_pool.c bench/fill.c bench/median.c bench/timer.c)
target_link_libraries(opdock_timing PUBLIC opdock_command_common PRIVATE Threads::Threads)

add_executable(opdock_command main.c
  inspect/explain.c inspect/list.c
  run/npy_read.c run/npy_write.c run/run.c
  check/check.c check/check_buffers.c check/check_report.c check/crash_report.c check/rules.c
  check/rules_device.c check/rules_impl.c check/rules_library.c check/rules_ops.c check/verify.c
  bench/bench.c bench/bench_report.c
  tune/barred.c tune/candidates.c tune/check_candidates.c tune/class_cases.c tune/compare_timings.c
  tune/order_candidates.c tune/profile_file.c tune/profile_merge.c tune/profile_yaml.c tune/shrink.c
  tune/tune.c tune/tune_class.c tune/tune_report.c)
set_target_properties(opdock_command PROPERTIES OUTPUT_NAME opdock
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/../lib)
target_link_libraries(opdock_command PRIVATE opdock_timing Threads::Threads)
install(TARGETS opdock_command RUNTIME DESTINATION bin)

# From a wheel, these go beside the environment's bin, where man and the shell look.
set(share share)
if(SKBUILD)
  set(share ${SKBUILD_DATA_DIR}/share)
endif()
configure_file(opdock.1.in opdock.1 @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/opdock.1 DESTINATION ${share}/man/man1)
install(FILES completion.bash DESTINATION ${share}/bash-completion/completions RENAME opdock)
