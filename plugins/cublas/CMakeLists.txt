opdock_add_plugin(cublas VENDOR opdock PROVIDES cuda SOURCES library.c linear.c matmul.c plugin.c)
target_include_directories(opdock_cublas SYSTEM PRIVATE ${OPDOCK_CUBLAS_INCLUDE} ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(opdock_cublas PRIVATE Threads::Threads)
