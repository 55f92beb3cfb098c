# The tests of the cuda plugin's device and kernels.
add_program(plugins/cuda)
target_link_libraries(plugins_cuda_test PRIVATE CUDA::cudart_static)
target_sources(plugins_cuda_test PRIVATE plugins/ptx_kernel.cu)
target_include_directories(plugins_cuda_test PRIVATE ${PROJECT_SOURCE_DIR}/plugins/cuda)
add_suite(plugins/cuda plugins_cuda_test cuda)
