/* cuda/general: a bare product at any strides, which composite/steps reduces every call to. */
#include "launch.h"

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    const opdock_linear_call call = opdock_linear_of(job);
    *scratch_bytes = 0;
    if (call.ids)
        return "it takes no ids";
    if (call.bias || call.norm_weight || call.activation || call.gated || call.up || call.residual)
        return "it fuses nothing";
    return call.weight->type == call.x->type ? NULL : "it needs a weight of x's dtype";
}

static opdock_status run(const opdock_job *job) {
    const opdock_linear_call call = opdock_linear_of(job);
    const opdock_arg *operands[] = {[GENERAL_OUT] = call.out, [GENERAL_X] = call.x};
    const struct planes weight = planes_of(call.weight);
    struct general_args args = {.weight = weight.values,
                                .row_stride = weight.row_stride,
                                .column_stride = vector_stride(call.weight),
                                .rows = call.rows,
                                .depth = call.depth};
    struct row_loop tokens;
    row_loop_plan(&tokens, operands, 2);
    const struct grid grid = {divide_up(tokens.batch.rows, GENERAL_TILE) *
                                  divide_up(call.rows, GENERAL_TILE),
                              GENERAL_THREADS, 0};
    opdock_status status = OPDOCK_OK;
    for (int64_t i = 0; i < tokens.batches && status == OPDOCK_OK; i++) {
        args.batch = row_loop_batch(&tokens, i);
        status = start_kernel(job, general_product_kernel(call.x->type), &args, grid);
    }
    return status;
}

const opdock_impl general_impl = {.size = sizeof general_impl,
                                  .name = "general",
                                  .op = "linear",
                                  .kind = "cuda",
                                  .available = kernels_available,
                                  .fixed_priority = OPDOCK_STEPS_PRIORITY - 20,
                                  .accepts = accepts,
                                  .run = run};
