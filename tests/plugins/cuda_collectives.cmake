# The tests of the cuda plugin's transports.
add_suite(plugins/multicast bash ${CMAKE_CURRENT_SOURCE_DIR}/plugins/multicast_test.sh
  ${CMAKE_CUDA_COMPILER} ${PROJECT_SOURCE_DIR})

# The transports' own C on two fake GPUs, for tests/python/test_cuda_transports.py. The nccl.h that
# comes first in its path stops the build, so no version of that header can matter to the plugin.
file(GLOB transports CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/plugins/cuda/collective/*.c)
set(fake_gpus fakes/gpus.c fakes/gpus_cuda.c fakes/gpus_nccl.c)
set(no_nccl ${CMAKE_CURRENT_BINARY_DIR}/no_nccl)
file(CONFIGURE OUTPUT ${no_nccl}/nccl.h CONTENT "#error \"Use collective/nccl_api.h\"\n")
add_library(fake_gpus MODULE ${fake_gpus} ${transports})
set_target_properties(fake_gpus PROPERTIES PREFIX "" OUTPUT_NAME gpus C_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fakes)
set_source_files_properties(${fake_gpus} PROPERTIES COMPILE_OPTIONS -Wno-unused-parameter)
target_include_directories(fake_gpus PRIVATE ${no_nccl} ${PROJECT_SOURCE_DIR}/plugins/cuda)
target_include_directories(fake_gpus SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(fake_gpus PRIVATE opdock_sdk Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(fake_gpus PRIVATE LINKER:--wrap=dlopen,-Bsymbolic,--no-undefined)
add_custom_command(TARGET fake_gpus POST_BUILD COMMAND chmod o-w $<TARGET_FILE:fake_gpus>)

find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(NCCL_INCLUDE_DIR)
  add_program(plugins/nccl_api)
  target_include_directories(plugins_nccl_api_test PRIVATE ${PROJECT_SOURCE_DIR}/plugins/cuda)
  target_include_directories(plugins_nccl_api_test SYSTEM PRIVATE
    ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
  add_suite(plugins/nccl_api plugins_nccl_api_test)
else()
  add_suite(plugins/nccl_api sh -c "exit 77")
endif()
