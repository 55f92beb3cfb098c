opdock_add_plugin(cuda cuda.yaml.in
  ceiling.cu device.c measure.c plugin.c start.c
  pointwise/compare.cu pointwise/copy.cu pointwise/lerp.cu pointwise/impls.c pointwise/launch.c
  pointwise/tiles.c
  selection/block.cu selection/moe.cu selection/partition.cu selection/scatter.cu
  selection/seek.cu selection/warp.cu
  selection/block_launch.c selection/moe_launch.c selection/radix_launch.c selection/warp_launch.c
  selection/impls.c selection/priorities.c)
target_include_directories(opdock_cuda PRIVATE .)
# The runtime is linked in, so a machine needs only the driver.
target_link_libraries(opdock_cuda PRIVATE CUDA::cudart_static)
