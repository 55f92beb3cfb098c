# The cpu plugin again, with its AMX kernels compiled against an emulation of the instructions.
get_target_property(sources opdock_cpu SOURCES)
get_target_property(libraries opdock_cpu LINK_LIBRARIES)
list(REMOVE_ITEM libraries opdock_cpu_tiles opdock_cpu_avx512_amx)
add_library(emulated_tiles OBJECT linear/multiply_amx.c attention/prefill.c)
target_include_directories(emulated_tiles PUBLIC . ${CMAKE_CURRENT_LIST_DIR})
target_link_libraries(emulated_tiles PUBLIC opdock_sdk)
target_compile_definitions(emulated_tiles PRIVATE
  ISA=avx512 ISA_HEADER="simd/avx512.h" TILES_HEADER="amx_emulation.h"
  KERNEL=amx REAL_BITS=32 MATMUL_HEADER="matmul_amx.h")
target_compile_options(emulated_tiles PRIVATE ${avx512_options} -mavx512bf16 -fopenmp-simd)
add_library(fake_emulated_amx MODULE ${sources})
target_link_libraries(fake_emulated_amx PRIVATE emulated_tiles ${libraries})
set_target_properties(fake_emulated_amx PROPERTIES PREFIX "" OUTPUT_NAME emulated_amx
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/fakes)
add_custom_command(TARGET fake_emulated_amx POST_BUILD
  COMMAND chmod o-w $<TARGET_FILE:fake_emulated_amx>)
