set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/opdock/plugins)

add_subdirectory(cpu)
if(OPDOCK_HAS_CUDA)
  add_subdirectory(cuda)
endif()
if(OPDOCK_XPU AND OPENCL_FOUND)
  add_subdirectory(xpu)
endif()
