opdock_add_plugin(onednn VENDOR opdock PROVIDES cpu SOURCES library.c linear.c matmul.c plugin.c
  subnormals.c)
target_compile_options(opdock_onednn PRIVATE -fopenmp-simd)
target_include_directories(opdock_onednn SYSTEM PRIVATE ${OPDOCK_ONEDNN_INCLUDE})
target_link_libraries(opdock_onednn PRIVATE Threads::Threads)
