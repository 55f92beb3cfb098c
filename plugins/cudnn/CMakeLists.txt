opdock_add_plugin(cudnn VENDOR opdock PROVIDES cuda
  SOURCES attention.c descriptors.c graph.c library.c plans.c plugin.c repair.cu)
target_include_directories(opdock_cudnn SYSTEM PRIVATE ${OPDOCK_CUDNN_INCLUDE})
target_link_libraries(opdock_cudnn PRIVATE CUDA::cudart_static Threads::Threads)
