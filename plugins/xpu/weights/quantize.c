/* Plans and launches quantize: see quantize.cl. Each group of a weight is a row to the kernel. */
#include "launch.h"

#include "weights_kernel_args_h.h"
#include "weights_quantize_cl.h"

#include <opdock/positions.h>

enum { RUNS_PER_ITEM = 2 };

static const char *const settings[] = {WEIGHT_SETTINGS, NULL};
static const char *const sources[] = {weights_kernel_args_h, weights_quantize_cl, NULL};
static const struct kernel_def def = {"quantize", settings, sources, add_weight_sources};

static const uint32_t positions[] = {[Q] = OPDOCK_QUANTIZE_Q,
                                     [WEIGHT] = OPDOCK_QUANTIZE_WEIGHT,
                                     [SCALES] = OPDOCK_QUANTIZE_SCALE,
                                     [OFFSETS] = OPDOCK_QUANTIZE_OFFSET};

struct range {
    float top, step;
};

/* These are constants, so that the host's rounding mode cannot change them. */
static struct range range_of(const opdock_job *job) {
    static const struct range e4m3 = {448, 1.0F / 448};
    static const struct range e5m2 = {57344, 1.0F / 57344};
    static const struct range integers[] = {[4] = {15, 2.0F / 15},
                                            [5] = {31, 2.0F / 31},
                                            [6] = {63, 2.0F / 63},
                                            [8] = {255, 2.0F / 255}};
    const opdock_type type = job->args[OPDOCK_QUANTIZE_Q].type;
    if (type == OPDOCK_U8)
        return integers[job->args[OPDOCK_QUANTIZE_BITS].value.as.i];
    return type == OPDOCK_F8E4M3 ? e4m3 : e5m2;
}

static opdock_status run_piece(const opdock_loop *piece, const void *user) {
    const opdock_job *job = user;
    const int32_t group = group_size_from_flag(job, FLAG_ROW_GROUP);
    const int64_t length = job->args[OPDOCK_QUANTIZE_GROUP].value.as.i;
    const struct range range = range_of(job);
    const struct quantize_args args = {.q = view_of(&job->args[positions[Q]]),
                                       .weight = view_of(&job->args[positions[WEIGHT]]),
                                       .scale_start = offset_of(&job->args[positions[SCALES]]),
                                       .offset_start = offset_of(&job->args[positions[OFFSETS]]),
                                       .length = length,
                                       .top = range.top,
                                       .step = range.step,
                                       .lanes_log2 = team_log2_for(length, RUNS_PER_ITEM, group),
                                       .groups = row_axes_of(piece)};
    struct launch launch = {.variant = untyped_variant(&def, group, false),
                            .groups = divide_up(piece->count, group >> args.lanes_log2),
                            .buffer_count = OPDOCK_LOOP_OPERANDS,
                            .written = ~(1U << WEIGHT),
                            .args = &args,
                            .args_bytes = sizeof args};
    for (int i = 0; i < OPDOCK_LOOP_OPERANDS; i++)
        launch.buffers[i] = buffer_of(&job->args[positions[i]]);
    return launch_kernel(job, job->state, &launch);
}

/* The loop is over tensors of the scales' shape, which hold each group's first element. */
opdock_status quantize_run(const opdock_job *job, bool shrunk, const void *user) {
    const opdock_arg *scales = &job->args[OPDOCK_QUANTIZE_SCALE];
    const int32_t last = scales->ndim - 1;
    opdock_arg firsts[OPDOCK_LOOP_OPERANDS];
    const opdock_arg *operands[OPDOCK_LOOP_OPERANDS];
    int64_t strides[OPDOCK_LOOP_OPERANDS][OPDOCK_MAX_RANK];
    opdock_loop groups;
    (void)shrunk, (void)user;
    for (int i = 0; i < OPDOCK_LOOP_OPERANDS; i++) {
        const opdock_arg *tensor = &job->args[positions[i]];
        for (int32_t axis = 0; axis <= last; axis++)
            strides[i][axis] = tensor->strides[axis];
        if (scales->shape[last] > 1)
            strides[i][last] = tensor->strides[last] * (tensor->shape[last] / scales->shape[last]);
        firsts[i] = (opdock_arg){.shape = scales->shape,
                                 .strides = strides[i],
                                 .count = scales->count,
                                 .ndim = scales->ndim,
                                 .type = tensor->type};
        operands[i] = &firsts[i];
    }
    opdock_loop_plan(&groups, operands, OPDOCK_LOOP_OPERANDS);
    return run_in_pieces(&groups, FEW_AXES, MAX_ROWS, run_piece, job);
}
