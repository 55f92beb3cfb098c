/* pack and unpack for the format cuda/fragments, and quantize. Each takes every call. */
#include "kernel_args.h"

#include <opdock/sdk/pointwise.h>

static opdock_status start_items(const opdock_job *job, const void *kernel, const void *argument,
                                 int64_t items) {
    return start_kernel(job, kernel, argument,
                        (struct grid){divide_up(items, WEIGHTS_BLOCK), WEIGHTS_BLOCK, 0});
}

static struct stack stack_of(const opdock_arg *tensor) {
    int64_t strides[3] = {0};
    const int32_t size = opdock_type_size(tensor->type);
    for (int32_t axis = 0; axis < tensor->ndim; axis++)
        if (tensor->shape[axis] > 1)
            strides[3 - tensor->ndim + axis] = tensor->strides[axis] * size;
    return (struct stack){tensor->first, strides[0], strides[1], strides[2], tensor->type, size};
}

static struct transfer_args transfer_of(const opdock_arg *packed, const opdock_arg *tensor) {
    struct transfer_args args = {.weight = planes_of(packed), .tensor = stack_of(tensor)};
    const struct planes *weight = &args.weight;
    args.items = weight->coding == ROW_MAJOR
                     ? tensor->count
                     : weight->matrices * weight->tiles * weight->chunks << WARP_LOG2;
    args.aligned = is_aligned_vector(tensor) && (args.tensor.matrix | args.tensor.row) % 16 == 0;
    return args;
}

/* ---- pack ---- */

static opdock_status pack_factors(const opdock_job *job, const struct planes *weight,
                                  const struct factor_plane *plane, uint32_t position,
                                  int32_t start) {
    if (!opdock_is_tensor(&job->args[position]))
        return OPDOCK_OK;
    const struct pack_factors_args args = {.tensor = stack_of(&job->args[position]),
                                           .first = plane->first + start,
                                           .rows = weight->rows,
                                           .tiles = weight->tiles,
                                           .records = plane->records,
                                           .items = weight->matrices * weight->tiles *
                                                    plane->records * TILE_ROWS,
                                           .record_bytes = plane->record_bytes};
    return start_items(job, pack_factors_kernel(), &args, args.items);
}

static opdock_status pack_plane(const opdock_job *job, const struct planes *weight,
                                const struct factor_plane *plane, uint32_t scale, uint32_t offset) {
    const opdock_status status = pack_factors(job, weight, plane, scale, 0);
    return status == OPDOCK_OK ? pack_factors(job, weight, plane, offset, plane->offsets_start)
                               : status;
}

static opdock_status find_largest_scale(const opdock_job *job, const struct planes *weight) {
    const struct transfer_args args = {.weight = *weight,
                                       .items = weight->matrices * weight->tiles *
                                                weight->groups.records * TILE_ROWS / 2};
    const opdock_status status = cuda_status(
        job->host, cudaMemsetAsync(weight->largest_scale, 0, sizeof(float), job->stream),
        "packing");
    return status == OPDOCK_OK ? start_items(job, largest_scale_kernel(), &args, args.items)
                               : status;
}

static const char *accepts_pack(const opdock_job *job, size_t *scratch_bytes) {
    (void)job;
    *scratch_bytes = sizeof(unsigned long long);
    return NULL;
}

/* It waits even where no value can fail, since readers fetch a packed weight without waiting. */
static opdock_status check_bits(const opdock_job *job, opdock_type type) {
    uint64_t misfit = 0;
    cudaError_t error =
        cudaMemcpyAsync(&misfit, job->scratch, sizeof misfit, cudaMemcpyDeviceToHost, job->stream);
    if (error == cudaSuccess)
        error = cudaStreamSynchronize(job->stream);
    if (error != cudaSuccess || misfit == UINT64_MAX)
        return cuda_status(job->host, error, "waiting for the packed weight");
    return opdock_fail_bits(job, (int64_t)(misfit >> 8),
                            type == OPDOCK_I8 ? (int8_t)misfit : (uint8_t)misfit);
}

static opdock_status run_pack(const opdock_job *job) {
    struct transfer_args args =
        transfer_of(&job->args[OPDOCK_PACK_OUT], &job->args[OPDOCK_PACK_WEIGHT]);
    const struct planes *weight = &args.weight;
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    cudaError_t error = cudaStreamIsCapturing(job->stream, &capture);
    if (error == cudaSuccess && capture != cudaStreamCaptureStatusNone)
        return job->host->fail(OPDOCK_ERROR_VALUE,
                               "it waits for the stream, so pack before the graph is captured");
    args.misfit = job->scratch;
    if (error == cudaSuccess)
        error = cudaMemsetAsync(args.misfit, 0xff, sizeof *args.misfit, job->stream);
    opdock_status status = cuda_status(job->host, error, "starting to pack");
    if (status == OPDOCK_OK)
        status = start_items(job, pack_values_kernel(weight->coding), &args, args.items);
    if (status == OPDOCK_OK)
        status = pack_plane(job, weight, &weight->groups, OPDOCK_PACK_SCALE, OPDOCK_PACK_OFFSET);
    if (status == OPDOCK_OK)
        status = pack_plane(job, weight, &weight->supers, OPDOCK_PACK_SUPER_SCALE,
                            OPDOCK_PACK_SUPER_OFFSET);
    if (status == OPDOCK_OK && keeps_largest_scale(weight))
        status = find_largest_scale(job, weight);
    return status == OPDOCK_OK ? check_bits(job, weight->value) : status;
}

/* ---- unpack and quantize ---- */

static opdock_status run_unpack(const opdock_job *job) {
    const struct transfer_args args =
        transfer_of(&job->args[OPDOCK_UNPACK_PACKED], &job->args[OPDOCK_UNPACK_OUT]);
    return start_items(job, unpack_kernel(args.weight.coding, args.tensor.type), &args, args.items);
}

static opdock_status run_quantize(const opdock_job *job) {
    enum { LANE_ELEMENTS = 4 };
    const opdock_arg *operands[] = {[QUANTIZE_Q] = &job->args[OPDOCK_QUANTIZE_Q],
                                    [QUANTIZE_WEIGHT] = &job->args[OPDOCK_QUANTIZE_WEIGHT],
                                    [QUANTIZE_SCALE] = &job->args[OPDOCK_QUANTIZE_SCALE],
                                    [QUANTIZE_OFFSET] = &job->args[OPDOCK_QUANTIZE_OFFSET]};
    const opdock_arg *q = operands[QUANTIZE_Q];
    struct quantize_args args = {.group = job->args[OPDOCK_QUANTIZE_GROUP].value.as.i,
                                 .q_type = q->type};
    args.groups = q->shape[q->ndim - 1] / args.group;
    args.team_log2 = (int32_t)least_of(opdock_ceil_log2(args.group / LANE_ELEMENTS), WARP_LOG2);
    args.top = q->type == OPDOCK_F8E4M3 ? 448
               : q->type == OPDOCK_F8E5M2
                   ? 57344
                   : (float)((1 << job->args[OPDOCK_QUANTIZE_BITS].value.as.i) - 1);
    args.step = (q->type == OPDOCK_U8 ? 2.0F : 1.0F) / args.top;
    struct row_loop rows;
    row_loop_plan(&rows, operands, 4);
    opdock_status status = OPDOCK_OK;
    for (int64_t i = 0; i < rows.batches && status == OPDOCK_OK; i++) {
        args.batch = row_loop_batch(&rows, i);
        status = start_items(job, quantize_kernel(operands[QUANTIZE_WEIGHT]->type), &args,
                             args.batch.rows * args.groups << args.team_log2);
    }
    return status;
}

#define IMPL(impl_name, op_name, ...)                                                              \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = (impl_name), .op = #op_name, .kind = "cuda",          \
        .available = kernels_available, .fixed_priority = 50, .run = run_##op_name,                \
        .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES, __VA_ARGS__                                \
    }

const opdock_impl *const weights_impls[] = {
    IMPL("fragments", pack, .format = &fragments_format, .accepts = accepts_pack),
    IMPL("fragments", unpack, .format = &fragments_format), IMPL("teams", quantize, .format = NULL),
    NULL};
