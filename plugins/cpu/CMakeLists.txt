opdock_add_plugin(cpu MANIFEST cpu.yaml.in SOURCES
  arithmetic_ceiling.c device.c isa.c plugin.c strided.c tile_ranges.c
  attention/cut.c attention/impls.c attention/plan.c attention/schedule.c
  collective/shm_slots.c collective/impls.c collective/mpi.c collective/shared.c
  collective/ops.c collective/view.c collective/shm_wait.c
  linear/blocks.c linear/choose.c linear/f64.c linear/impls.c linear/plan.c linear/recompute.c
  linear/run.c
  lookup/impls.c
  experts/grouping.c experts/moe.c experts/products.c
  norm/impls.c rope/impls.c rope/plain.c sample/draw.c sample/impls.c softmax/impls.c
  pointwise/arithmetic_impls.c pointwise/transposed.c pointwise/direct.c pointwise/impls.c
  pointwise/strided_copy.c pointwise/staged.c pointwise/cast.c pointwise/staging.c
  pointwise/iteration.c pointwise/tiles_run.c pointwise/tiles_plan.c
  selection/topk.c selection/impls.c selection/long_partition.c selection/long_sort.c
  selection/moe.c selection/compress_tables.c selection/rows.c selection/short_rows.c
  selection/sort_keys.c
  threads/cores.c threads/fork.c threads/openmp.c threads/parallel.c threads/pool.c
  weights/format.c weights/impls.c weights/pack.c weights/unpack.c)
target_include_directories(opdock_cpu PRIVATE .)
target_link_libraries(opdock_cpu PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

set(mpi_library "")
if(MPI_C_FOUND)
  add_library(opdock_mpi_bridge MODULE collective/mpi_bridge.c)
  target_link_libraries(opdock_mpi_bridge PRIVATE opdock_headers MPI::MPI_C)
  set_target_properties(opdock_mpi_bridge PROPERTIES
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS opdock_mpi_bridge LIBRARY DESTINATION lib/opdock/plugins)
  list(GET MPI_C_LIBRARIES 0 mpi_library)
  file(REAL_PATH ${mpi_library} mpi_library)
  string(REGEX MATCH "[^/]+\\.so(\\.[0-9]+)?" mpi_library ${mpi_library}) # its soname
endif()
set_source_files_properties(collective/mpi.c PROPERTIES
  COMPILE_DEFINITIONS MPI_LIBRARY="${mpi_library}")

# Each kernel file is compiled once for each instruction set.
set(isas portable)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  list(APPEND isas avx2 avx512)
endif()
set(avx2_options -mavx2 -mfma -mf16c -mbmi2)
set(avx512_options ${avx2_options} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
# Floating-point traps are never on, so the compiler may compute both sides of a conditional, and
# vectorise it.
set_source_files_properties(pointwise/convert.c attention/decode.c attention/prefill.c
  PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
# Without a fixed alignment, code placement changes a large transpose's time by up to a third.
set_source_files_properties(pointwise/store.c pointwise/tiles_run.c pointwise/transpose.c
  PROPERTIES COMPILE_OPTIONS "-falign-functions=64;-falign-loops=64")
function(add_kernels name isa)
  add_library(${name} OBJECT ${ARGN})
  target_include_directories(${name} PUBLIC .)
  target_link_libraries(${name} PUBLIC opdock_sdk)
  target_compile_definitions(${name} PRIVATE ISA=${isa} ISA_HEADER="simd/${isa}.h")
  target_compile_options(${name} PRIVATE ${${isa}_options} -fopenmp-simd)
  target_link_libraries(opdock_cpu PRIVATE ${name})
endfunction()
foreach(isa IN LISTS isas)
  add_kernels(opdock_cpu_${isa} ${isa} ceiling.c products.c collective/kernels.c norm/kernels.c
    attention/mask.c norm/layer.c rope/kernels.c sample/kernels.c softmax/kernels.c
    pointwise/activate.c pointwise/arithmetic.c
    pointwise/compare.c pointwise/convert.c pointwise/copy.c pointwise/lerp.c
    pointwise/store.c pointwise/transpose.c weights/quantize.c
    linear/decode.c linear/dots.c linear/finish.c linear/multiply.c
    linear/prepare.c linear/stream_floats.c linear/transpose.c)
  add_kernels(opdock_cpu_${isa}_score ${isa} selection/moe_batch.c selection/moe_score.c)
  foreach(bits 32 64) # selection and attention are also compiled for each word width
    add_kernels(opdock_cpu_${isa}_${bits} ${isa}
      selection/convert.c selection/sorting_network.c selection/quicksort.c selection/scan.c)
    target_compile_definitions(opdock_cpu_${isa}_${bits} PRIVATE
      WORD_BITS=${bits} LANES_HEADER="lanes_${isa}.h")
    add_kernels(opdock_cpu_${isa}_f${bits} ${isa} attention/decode.c attention/prefill.c)
    target_compile_definitions(opdock_cpu_${isa}_f${bits} PRIVATE
      KERNEL=f${bits} REAL_BITS=${bits} MATMUL_HEADER="matmul_fma.h")
  endforeach()
endforeach()
if(avx512 IN_LIST isas)
  foreach(matmul bf16 amx)
    add_kernels(opdock_cpu_avx512_${matmul} avx512 attention/prefill.c)
    target_compile_definitions(opdock_cpu_avx512_${matmul} PRIVATE
      KERNEL=${matmul} REAL_BITS=32 MATMUL_HEADER="matmul_${matmul}.h")
    target_compile_options(opdock_cpu_avx512_${matmul} PRIVATE -mavx512bf16)
  endforeach()
  target_compile_options(opdock_cpu_avx512_amx PRIVATE -mamx-tile -mamx-bf16)
  target_compile_definitions(opdock_cpu_avx512_amx PRIVATE TILES_HEADER="linear/tiles.h")
  add_kernels(opdock_cpu_tiles avx512 linear/multiply_amx.c)
  target_compile_options(opdock_cpu_tiles PRIVATE -mamx-tile -mamx-bf16 -mamx-int8)
  target_compile_definitions(opdock_cpu_tiles PRIVATE TILES_HEADER="tiles.h")
  foreach(isa avx2 avx512)
    foreach(dot plain vnni)
      add_kernels(opdock_cpu_${isa}_${dot} ${isa} linear/multiply_bytes.c linear/stream_bytes.c)
      target_compile_definitions(opdock_cpu_${isa}_${dot} PRIVATE
        DOT=${dot} DOT_HEADER="dot_${dot}.h")
    endforeach()
  endforeach()
  if(OPDOCK_TESTS)
    include(${PROJECT_SOURCE_DIR}/tests/plugins/amx_emulation.cmake)
  endif()
endif()
