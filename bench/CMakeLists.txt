# These programs time start-up, the host's cost of a call, all_reduce beside MPI, and the cases from
# which the cuda plugin's priorities are fitted. None is installed.
add_library(opdock_repeat MODULE ceiling.c repeat.c)
target_link_libraries(opdock_repeat PRIVATE opdock_timing)

add_executable(cpu_call_cost cpu_call_cost.c)
target_link_libraries(cpu_call_cost PRIVATE opdock_timing)
target_sources(cpu_call_cost PRIVATE ../plugins/cpu/strided.c ../plugins/cpu/pointwise/strided_copy.c)
foreach(isa portable avx2 avx512)
  if(TARGET opdock_cpu_${isa})
    target_link_libraries(cpu_call_cost PRIVATE opdock_cpu_${isa})
  endif()
endforeach()

add_executable(start start.c)
target_link_libraries(start PRIVATE opdock)

add_executable(survey survey.c)
target_link_libraries(survey PRIVATE opdock_timing)

if(OPDOCK_HAS_CUDA)
  add_executable(cuda_call_cost cuda_call_cost.cu)
  target_link_libraries(cuda_call_cost PRIVATE opdock_timing)
endif()

if(MPI_C_FOUND)
  add_executable(mpi_all_reduce mpi_all_reduce.c)
  target_link_libraries(mpi_all_reduce PRIVATE opdock_timing MPI::MPI_C m)
endif()
