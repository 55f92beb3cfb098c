opdock_add_plugin(xpu MANIFEST xpu.yaml.in SOURCES
  build.c ceiling.c device.c fit.c kernels.c pieces.c platforms.c plugin.c status.c
  attention/impls.c
  pointwise/boxes.c pointwise/impls.c pointwise/rows.c pointwise/tile_maps.c pointwise/tiles.c
  pointwise/variant.c
  selection/impls.c selection/moe.c selection/sorts.c)
target_include_directories(opdock_xpu PRIVATE .)
target_link_libraries(opdock_xpu PRIVATE PkgConfig::OPENCL Threads::Threads)

# Kernels are compiled at run time, so their text is built in: pointwise/rows.cl as pointwise_rows_cl.
foreach(file
    carry.cl ceiling.cl common.cl axis.h
    attention/elements.cl attention/join.cl attention/recompute.cl attention/tiled.cl
    attention/kernel_args.h
    pointwise/boxed.cl pointwise/compare.cl pointwise/copy.cl pointwise/elements.cl
    pointwise/lerp.cl pointwise/rows.cl pointwise/tiled.cl pointwise/values.cl
    pointwise/kernel_args.h
    selection/entries.cl selection/merge.cl selection/moe.cl selection/network.cl
    selection/kernel_args.h)
  string(MAKE_C_IDENTIFIER ${file} name)
  opdock_embed_text(opdock_xpu ${name} ${file})
endforeach()
