cmake_minimum_required(VERSION 3.22)
project(opdock VERSION 0.1.0 LANGUAGES C
  DESCRIPTION "Routes tensor ops to the fastest kernel plugin on each device")

option(OPDOCK_CUDA "Build the cuda plugin where nvcc is found" ON)
option(OPDOCK_XPU "Build the xpu plugin where OpenCL is found" ON)
option(OPDOCK_ONEDNN "Build the onednn plugin where oneDNN's headers are found" ON)
option(OPDOCK_MPI "Let collectives on cpu use MPI where it is found" ON)
option(OPDOCK_PYTHON "Build the Python module where Python's headers are found" ON)
option(OPDOCK_BENCH "Build the programs that time a call" ON)
option(OPDOCK_TESTS "Build the tests where Check is found" ON)
option(OPDOCK_WERROR "Treat warnings as errors" OFF)
set(OPDOCK_SANITIZE "" CACHE STRING "Sanitizers for host code, such as address,undefined")

file(STRINGS core/include/opdock/types.h OPDOCK_ABI REGEX "^#define OPDOCK_ABI_M(AJ|IN)OR ")
string(REGEX REPLACE "[^0-9]+([0-9]+)[^0-9]+" "\\1." OPDOCK_ABI "${OPDOCK_ABI}")

include(cmake/Toolchain.cmake)
include(cmake/opdockFunctions.cmake)

# The build tree has the layout of an installed one, so it runs in place.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-0.1)
if(OPDOCK_XPU)
  pkg_check_modules(OPENCL IMPORTED_TARGET OpenCL)
  if(NOT OPENCL_FOUND)
    message(STATUS "opdock: no OpenCL, so the xpu plugin is left out")
  endif()
endif()
if(OPDOCK_MPI)
  find_package(MPI QUIET COMPONENTS C)
  if(NOT MPI_C_FOUND)
    message(STATUS "opdock: no MPI, so collectives on cpu stay within a node")
  endif()
endif()

add_library(opdock_headers INTERFACE)
add_library(opdock::headers ALIAS opdock_headers)
set_target_properties(opdock_headers PROPERTIES EXPORT_NAME headers)
target_include_directories(opdock_headers INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/core/include>
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>
  $<INSTALL_INTERFACE:include>)

add_subdirectory(sdk)
add_subdirectory(ops)
add_subdirectory(core)
add_subdirectory(plugins)
add_subdirectory(tools)
if(OPDOCK_PYTHON)
  add_subdirectory(python)
endif()
if(OPDOCK_BENCH)
  add_subdirectory(bench)
endif()

if(OPDOCK_TESTS)
  pkg_check_modules(CHECK IMPORTED_TARGET check>=0.13)
  if(CHECK_FOUND)
    enable_testing()
    add_subdirectory(tests)
  else()
    message(STATUS "opdock: no Check, so the tests are left out")
  endif()
endif()

include(cmake/Package.cmake)
