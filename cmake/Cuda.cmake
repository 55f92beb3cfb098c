# Finds nvcc, and chooses the GPU architectures to compile for.
#
# CMAKE_CUDA_ARCHITECTURES, or else $CUDAARCHS, chooses them in CMake's own spelling. It is turned
# into nvcc's options here, because 90 has to mean sm_90a, which older CMakes cannot spell.

if(NOT CMAKE_CUDA_COMPILER)
  find_program(OPDOCK_NVCC NAMES $ENV{CUDACXX} nvcc PATHS /usr/local/cuda/bin)
  if(OPDOCK_NVCC)
    set(CMAKE_CUDA_COMPILER ${OPDOCK_NVCC})
  endif()
endif()
set(CMAKE_CUDA_ARCHITECTURES "" CACHE STRING "GPU architectures, such as 80-real;90 or native")
set(wanted_architectures "${CMAKE_CUDA_ARCHITECTURES}")
if(NOT wanted_architectures)
  set(wanted_architectures "$ENV{CUDAARCHS}")
endif()
if(CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_ARCHITECTURES OFF)
  set(CMAKE_CUDA_STANDARD 17)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  enable_language(CUDA)
endif()
if(NOT CMAKE_CUDA_COMPILER OR CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.3)
  message(STATUS "opdock: no nvcc 12.3 or later, so the cuda plugin is left out")
  return()
endif()
set(OPDOCK_HAS_CUDA ON)
set(CMAKE_INCLUDE_SYSTEM_FLAG_CUDA "-isystem ") # ccache cannot make -isystem=PATH relative
find_package(CUDAToolkit REQUIRED)

execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE listed)
string(REGEX MATCHALL [0-9]+ known_architectures "${listed}")
execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
  OUTPUT_VARIABLE listed ERROR_QUIET)
string(REGEX MATCHALL "(^|\n)[0-9]+\\.[0-9]" present_architectures "${listed}")
string(REGEX REPLACE "[\n.]" "" present_architectures "${present_architectures}")

include(${CMAKE_CURRENT_LIST_DIR}/CudaArchitectures.cmake)
opdock_cuda_codes(OPDOCK_CUDA_CODES
  "${wanted_architectures}" "${known_architectures}" "${present_architectures}")
message(STATUS "opdock: the cuda plugin carries ${OPDOCK_CUDA_CODES}")

list(TRANSFORM OPDOCK_CUDA_CODES REPLACE "^[a-z]+_(.+)$" "-gencode=arch=compute_\\1,code=\\0"
  OUTPUT_VARIABLE cuda_options)
list(APPEND cuda_options -Xcompiler=-Wall,-Wextra -Xfatbin=-compress-all)
if(OPDOCK_WERROR)
  list(APPEND cuda_options --Werror=all-warnings)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${cuda_options}>")
