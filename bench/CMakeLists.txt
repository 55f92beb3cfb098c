# What a start and a call cost the host, all_reduce beside MPI, and the times behind the cuda
# plugin's priorities. None of these is installed.
add_library(opdock_repeat MODULE repeat.c)
target_link_libraries(opdock_repeat PRIVATE opdock)

add_executable(cpu_call_cost cpu_call_cost.c)
target_link_libraries(cpu_call_cost PRIVATE opdock)
foreach(isa portable avx2 avx512)
  if(TARGET opdock_cpu_${isa})
    target_link_libraries(cpu_call_cost PRIVATE opdock_cpu_${isa})
  endif()
endforeach()

foreach(program start survey)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} PRIVATE opdock)
endforeach()

if(OPDOCK_HAS_CUDA)
  add_executable(cuda_call_cost cuda_call_cost.cu)
  target_link_libraries(cuda_call_cost PRIVATE opdock)
endif()

if(MPI_C_FOUND)
  add_executable(mpi_all_reduce mpi_all_reduce.c)
  target_link_libraries(mpi_all_reduce PRIVATE opdock MPI::MPI_C m)
endif()
