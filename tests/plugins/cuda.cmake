# The tests of the cuda plugin's device and kernels.
add_program(plugins/cuda)
target_link_libraries(plugins_cuda_test PRIVATE CUDA::cudart_static)
target_sources(plugins_cuda_test PRIVATE plugins/ptx_kernel.cu)
target_include_directories(plugins_cuda_test PRIVATE ${PROJECT_SOURCE_DIR}/plugins/cuda)
add_suite(plugins/cuda plugins_cuda_test cuda)

add_program(plugins/cuda_attention)
add_suite(plugins/cuda_attention plugins_cuda_attention_test cuda)

if(TARGET opdock_cudnn)
  add_program(plugins/cudnn)
  add_dependencies(plugins_cudnn_test opdock_cudnn)
  add_suite(plugins/cudnn plugins_cudnn_test cuda)
endif()

add_program(plugins/cuda_linear)
add_suite(plugins/cuda_linear plugins_cuda_linear_test cuda)

# The plugin on a GPU that is faked, whole or in part.
add_fake(cuda fakes/gpu.c)
set_target_properties(fake_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY fakes)
target_sources(fake_cuda PRIVATE $<TARGET_OBJECTS:opdock_cuda>)
target_include_directories(fake_cuda PRIVATE ${PROJECT_SOURCE_DIR}/plugins/cuda)
get_target_property(cuda_libraries opdock_cuda LINK_LIBRARIES)
target_link_libraries(fake_cuda PRIVATE ${cuda_libraries})
foreach(name _driver FuncGetAttributes FuncSetAttribute LaunchKernelExC MemsetAsync)
  target_link_options(fake_cuda PRIVATE LINKER:--wrap=cuda${name})
endforeach()

add_program(plugins/cuda_limits)
target_include_directories(plugins_cuda_limits_test SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
add_dependencies(plugins_cuda_limits_test fake_cuda)
if(TARGET opdock_cublas)
  add_dependencies(plugins_cuda_limits_test opdock_cublas)
  target_compile_definitions(plugins_cuda_limits_test PRIVATE
    CUBLAS_SONAME="libcublasLt.so.${CUDAToolkit_VERSION_MAJOR}")
endif()
if(TARGET opdock_cudnn)
  add_dependencies(plugins_cuda_limits_test opdock_cudnn)
  target_compile_definitions(plugins_cuda_limits_test PRIVATE CUDNN_SONAME="libcudnn.so.9")
endif()
add_suite(plugins/cuda_limits plugins_cuda_limits_test)

# The path that later GPUs take, on this one. A build with no PTX must say that it cannot run.
add_program(plugins/cuda_ptx)
add_suite(plugins/cuda_ptx plugins_cuda_ptx_test cuda)
if(OPDOCK_CUDA_CODES MATCHES compute_)
  target_compile_definitions(plugins_cuda_ptx_test PRIVATE HAS_PTX)
endif()
