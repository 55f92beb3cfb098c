# What a choice of architectures becomes, for other toolkits and GPUs than this machine's.
cmake_minimum_required(VERSION 3.22)
include(${CMAKE_CURRENT_LIST_DIR}/../cmake/CudaArchitectures.cmake)

set(cuda_12_3 50 70 75 80 86 87 89 90)
set(cuda_13_0 75 80 86 87 89 90 100 103 110 120 121)
if(DEFINED WANTED)
  opdock_cuda_codes(codes "${WANTED}" "${cuda_12_3}" "")
  return()
endif()

function(expect wanted toolkit present right)
  opdock_cuda_codes(codes "${wanted}" "${${toolkit}}" "${present}")
  if(NOT codes STREQUAL right)
    message(SEND_ERROR "'${wanted}' with ${toolkit} and GPUs '${present}' gave ${codes}")
  endif()
endfunction()

expect("" cuda_13_0 86 "sm_80;sm_90a;sm_100;sm_120;compute_90")
expect("" cuda_12_3 "" "sm_80;sm_90a;compute_90")
expect(all cuda_12_3 "" "sm_80;sm_86;sm_87;sm_89;sm_90a;compute_90")
expect(native cuda_13_0 "89;89;90" "sm_89;sm_90a")
expect(native cuda_13_0 "" sm_90a)
expect(native cuda_12_3 120 compute_90)
expect("80-real;90" cuda_13_0 "" "sm_80;sm_90a;compute_90")
expect("86-virtual;100f-real" cuda_13_0 "" "compute_86;sm_100f")

foreach(wanted 75 100 sm_80 8.0)
  execute_process(COMMAND ${CMAKE_COMMAND} -DWANTED=${wanted} -P ${CMAKE_CURRENT_LIST_FILE}
    ERROR_VARIABLE error)
  if(NOT error MATCHES "cannot build for the GPU architecture '${wanted}'")
    message(SEND_ERROR "${wanted} was not refused: ${error}")
  endif()
endforeach()
