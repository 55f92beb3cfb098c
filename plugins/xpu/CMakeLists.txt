opdock_add_plugin(xpu MANIFEST xpu.yaml.in SOURCES
  arithmetic_ceiling.c build.c ceiling.c device.c fit.c kernels.c pieces.c platforms.c plugin.c
  status.c
  attention/impls.c
  experts/impls.c
  linear/impls.c linear/product.c linear/streamed.c linear/tiled.c
  lookup/impls.c
  norm/impls.c
  pointwise/boxes.c pointwise/impls.c pointwise/rows.c pointwise/tile_maps.c pointwise/tiles.c
  pointwise/variant.c
  rope/impls.c
  runs/runs.c
  sample/impls.c
  selection/impls.c selection/moe.c selection/sorts.c selection/topk.c
  weights/format.c weights/impls.c weights/pack.c weights/quantize.c weights/transfer.c
  weights/unpack.c)
target_include_directories(opdock_xpu PRIVATE .)
target_link_libraries(opdock_xpu PRIVATE PkgConfig::OPENCL Threads::Threads)

# Kernels are compiled at run time, so their text is built in: pointwise/rows.cl as pointwise_rows_cl.
foreach(file
    activation.cl arithmetic_ceiling.cl carry.cl ceiling.cl common.cl fp8.cl axis.h
    attention/elements.cl attention/join.cl attention/recompute.cl attention/tiled.cl
    attention/block.cl attention/keys.cl attention/numbers.cl attention/kernel_args.h
    experts/combine.cl experts/kernel_args.h
    linear/finish.cl linear/group.cl linear/streamed.cl linear/tiled.cl linear/kernel_args.h
    lookup/lookup.cl lookup/kernel_args.h
    norm/norm.cl norm/kernel_args.h
    pointwise/activate.cl pointwise/binary.cl pointwise/cast_fp8.cl
    pointwise/boxed.cl pointwise/compare.cl pointwise/copy.cl pointwise/elements.cl
    pointwise/lerp.cl pointwise/rows.cl pointwise/tiled.cl pointwise/values.cl
    pointwise/kernel_args.h
    rope/rope.cl rope/kernel_args.h
    runs/numbers.cl runs/runs.cl runs/teams.cl runs/kernel_args.h
    sample/bins.cl sample/row.cl sample/sample.cl sample/survey.cl sample/kernel_args.h
    selection/entries.cl selection/merge.cl selection/moe.cl selection/network.cl
    selection/radix.cl selection/levels.cl selection/summary.cl selection/topk.cl
    selection/kernel_args.h selection/radix_sizes.h
    weights/pack_factors.cl weights/pack_values.cl weights/quantize.cl weights/read.cl
    weights/transfer.cl weights/unpack.cl weights/kernel_args.h weights/planes.h)
  string(MAKE_C_IDENTIFIER ${file} name)
  opdock_embed_text(opdock_xpu ${name} ${file})
endforeach()
