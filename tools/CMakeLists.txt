add_executable(opdock_command
  bench.c bench_report.c caselist.c check.c explain.c field.c files.c json.c list.c main.c npy_read.c
  npy_write.c run.c session.c specimen.c team.c)
set_target_properties(opdock_command PROPERTIES OUTPUT_NAME opdock)
target_link_libraries(opdock_command PRIVATE opdock opdock_sdk PkgConfig::YAML Threads::Threads)
install(TARGETS opdock_command RUNTIME DESTINATION bin)
