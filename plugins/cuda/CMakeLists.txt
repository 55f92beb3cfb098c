# The tiled kernel's plans, for the warps and banks of every chip that it is compiled for: lanes,
# bytes of a vector, banks, and bytes of a bank. A device that reports others does not get it.
add_executable(opdock_emit_plans pointwise/emit_plans.c)
target_link_libraries(opdock_emit_plans PRIVATE opdock_sdk)
set_target_properties(opdock_emit_plans PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)
add_custom_command(OUTPUT planned/planned.h
  COMMAND ${CMAKE_COMMAND} -E make_directory planned
  COMMAND opdock_emit_plans planned/fresh.h 32 16 32 4
  COMMAND ${CMAKE_COMMAND} -E copy_if_different planned/fresh.h planned/planned.h
  DEPENDS opdock_emit_plans)

# The selection routes, as C. The step fails if the table does not match the ops' classes.
add_executable(opdock_emit_routes selection/emit_routes.c)
target_link_libraries(opdock_emit_routes PRIVATE opdock opdock_sdk)
# With an RPATH, this tree's libopdock comes before any in LD_LIBRARY_PATH.
target_link_options(opdock_emit_routes PRIVATE LINKER:--disable-new-dtags)
set_target_properties(opdock_emit_routes PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)
add_custom_command(OUTPUT generated/selection_routes.inc
  COMMAND ${CMAKE_COMMAND} -E make_directory generated
  COMMAND opdock_emit_routes ${CMAKE_CURRENT_SOURCE_DIR}/selection/routes.tsv generated/fresh.inc
  COMMAND ${CMAKE_COMMAND} -E copy_if_different generated/fresh.inc generated/selection_routes.inc
  DEPENDS opdock_emit_routes opdock selection/routes.tsv)

opdock_add_plugin(cuda MANIFEST cuda.yaml.in SOURCES
  arithmetic_ceiling.cu ceiling.cu device.c launch.c measure.c plugin.c row_loop.c
  attention/decode.cu attention/general.cu attention/hopper.cu attention/join.cu attention/mma.cu
  attention/decode_cluster.cu attention/prepare.cu attention/decode_launch.c attention/hopper_launch.c
  attention/hopper_tensors.c attention/impls.c attention/kernel_args.c attention/pass.c
  collective/nccl_kernels.cu collective/norm.cu collective/sum.cu
  collective/driver.c collective/fd_passing.c collective/grids.c collective/impls.c
  collective/launch.c collective/multicast.c collective/nccl.c collective/nccl_transport.c
  collective/occupancy.c collective/peer_checks.c collective/peers.c
  linear/general.cu linear/skinny_bf16.cu linear/skinny_f16.cu linear/wide.cu
  linear/product.c linear/wide_launch.c
  linear/dense.c linear/general_launch.c linear/impls.c linear/skinny_launch.c linear/skinny_plan.c
  lookup/lookup.cu lookup/impls.c
  norm/norms.cu norm/impls.c rope/plain.cu rope/rope.cu rope/impls.c sample/sample.cu sample/impls.c
  experts/combine.cu experts/group.cu experts/groups.c experts/impls.c experts/skinny_moe.c
  pointwise/activate.cu pointwise/binary.cu pointwise/cast_fp8.cu
  pointwise/compare.cu pointwise/copy.cu pointwise/lerp.cu pointwise/impls.c pointwise/launch.c
  pointwise/boxes.c pointwise/cast.cu pointwise/tiles.c
  ${CMAKE_CURRENT_BINARY_DIR}/planned/planned.h
  selection/block.cu selection/moe.cu selection/partition.cu selection/scatter.cu
  selection/radix_select.cu selection/warp.cu
  selection/block_launch.c selection/moe_launch.c selection/radix_launch.c selection/warp_launch.c
  selection/impls.c selection/priorities.c
  ${CMAKE_CURRENT_BINARY_DIR}/generated/selection_routes.inc
  weights/pack.cu weights/quantize.cu weights/unpack.cu weights/format.c weights/impls.c)
target_include_directories(opdock_cuda PRIVATE .)
target_include_directories(opdock_cuda SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/planned)
target_include_directories(opdock_cuda SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
# The runtime is linked in, so a machine needs only the driver.
target_link_libraries(opdock_cuda PRIVATE CUDA::cudart_static)
