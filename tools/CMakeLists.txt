add_executable(opdock_command
  main.c cases.c caselist.c destinations.c files.c json.c recording.c session.c team.c
  explain.c list.c
  run.c npy_read.c npy_write.c
  check.c audit.c audit_device.c audit_impl.c audit_library.c audit_ops.c specimen.c
  bench.c bench_report.c field.c timer.c
  tune.c contest.c duel.c profile.c shrink.c)
set_target_properties(opdock_command PROPERTIES OUTPUT_NAME opdock
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/../lib)
target_link_libraries(opdock_command PRIVATE opdock opdock_sdk PkgConfig::YAML Threads::Threads)
install(TARGETS opdock_command RUNTIME DESTINATION bin)

# From a wheel, these go beside the environment's bin, where man and the shell look.
set(share share)
if(SKBUILD)
  set(share ${SKBUILD_DATA_DIR}/share)
endif()
configure_file(opdock.1.in opdock.1 @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/opdock.1 DESTINATION ${share}/man/man1)
install(FILES completion.bash DESTINATION ${share}/bash-completion/completions RENAME opdock)
