# Compilers, warnings and sanitizers for the whole tree.

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(OPDOCK_CCACHE ccache)
if(OPDOCK_CCACHE AND NOT CMAKE_C_COMPILER_LAUNCHER)
  set(CMAKE_C_COMPILER_LAUNCHER ${OPDOCK_CCACHE})
endif()

# Kernels say where they fuse a multiply and an add; the compiler must not.
set(c_options -D_GNU_SOURCE -ffp-contract=off -Wall -Wextra -Wpedantic -Wshadow -Wconversion
  -Wstrict-prototypes -Wmissing-prototypes -Wno-overlength-strings)
if(OPDOCK_WERROR)
  list(APPEND c_options -Werror)
endif()
if(OPDOCK_SANITIZE)
  list(APPEND c_options -DOPDOCK_SANITIZED
    -fsanitize=${OPDOCK_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${OPDOCK_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_options}>")

if(OPDOCK_CUDA AND NOT CMAKE_CUDA_COMPILER)
  find_program(OPDOCK_NVCC NAMES $ENV{CUDACXX} nvcc PATHS /usr/local/cuda/bin)
  if(OPDOCK_NVCC)
    set(CMAKE_CUDA_COMPILER ${OPDOCK_NVCC})
  endif()
endif()
if(OPDOCK_CUDA AND CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_ARCHITECTURES OFF) # older CMakes cannot spell sm_90a
  set(CMAKE_CUDA_STANDARD 17)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  enable_language(CUDA)
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.3)
    set(OPDOCK_HAS_CUDA ON)
    find_package(CUDAToolkit REQUIRED)
  endif()
endif()
if(OPDOCK_HAS_CUDA)
  # The PTX serves chips that came after these two.
  set(cuda_options -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90a,code=sm_90a
    -gencode=arch=compute_90,code=compute_90 -Xcompiler=-Wall,-Wextra)
  if(OPDOCK_WERROR)
    list(APPEND cuda_options --Werror=all-warnings)
  endif()
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${cuda_options}>")
elseif(OPDOCK_CUDA)
  message(STATUS "opdock: no nvcc 12.3 or later, so the cuda plugin is left out")
endif()
