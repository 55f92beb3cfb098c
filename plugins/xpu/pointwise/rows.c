/* Plans and launches the "packed" and "strided" kernels: see rows.cl. */
#include "launch.h"

#include "pointwise_rows_cl.h"

#include <inttypes.h>
#include <stdio.h>

enum { SET_PACKS = SET_KERNEL_SPECIFIC, SET_SHIFTED, SET_AXES };
enum { MAX_ELEMENTS = 1 << 30 }; /* in one launch */

static const char *const settings[] = {POINTWISE_SETTINGS, "PACKS", "SHIFTED", "AXES", NULL};
static const char *const sources[] = {pointwise_rows_cl, NULL};
static const struct kernel_def def = {"rows", settings, sources, add_pointwise_sources};

struct rows {
    const struct call *call;
    struct variant variant;
};

/* A work-item needs about two vectors of loads in flight. */
static int32_t packs_for(const struct call *call, const struct variant *variant) {
    int32_t loaded = 0;
    for (int i = 1; i < call->plan.operands; i++)
        if (call->plan.arg[i]->count == call->plan.arg[0]->count)
            loaded += variant->settings[SET_PACK] * element_size(variant, i);
    const int64_t given = call->job->flags[FLAG_ROW_PACKS];
    return given ? (int32_t)given : loaded >= 2 * VECTOR_BYTES ? 1 : 2;
}

static struct rows rows_of(const struct call *call, bool packed) {
    struct rows rows = {call, variant_of(call, &def, packed ? broadcast_along(call, 0) : 0)};
    rows.variant.group_size = group_size_from_flag(call->job, FLAG_ROW_GROUP);
    int32_t *set = rows.variant.settings;
    set[SET_PACKS] = packed ? packs_for(call, &rows.variant) : 0;
    for (int i = 0; packed && i < call->plan.operands; i++)
        set[SET_SHIFTED] |=
            call->loop.axes[0].stride[i] &&
            !opdock_packs_are_aligned(&call->plan, &call->loop, i, 0, set[SET_PACK]);
    return rows;
}

/* Cuts rows into spans, with teams as wide as a row can keep busy, up to a subgroup. */
static void plan_teams(struct row_args *args, const struct rows *rows, const opdock_loop *piece) {
    const int32_t pack = rows->variant.settings[SET_PACK];
    const int32_t packs = rows->variant.settings[SET_PACKS];
    const int64_t length = piece->axes[0].length;
    const int64_t items = packs ? length / pack : length;
    const int64_t row_threads = length < pack ? 1 : divide_up(items, packs ? packs : pack);
    args->length = (uint32_t)length;
    args->team_log2 = (uint32_t)opdock_ceil_log2(
        least_of(row_threads, opdock_opencl_of(rows->call->job)->subgroup_size));
    const int64_t spans = ((row_threads - 1) >> args->team_log2) + 1;
    args->threads = (uint32_t)((spans << args->team_log2) * (piece->count / length));
    for (int32_t axis = 0; axis < piece->ndim; axis++)
        args->axes[axis] = axis_of(&piece->axes[axis]);
    args->axes[0].by = opdock_divisor_of(spans);
}

static opdock_status run_piece(const opdock_loop *piece, const void *user) {
    const struct rows *rows = user;
    struct row_args args = {.common = common_args(rows->call, piece)};
    struct launch launch = launch_of(rows->call, rows->variant);
    plan_teams(&args, rows, piece);
    launch.variant.settings[SET_AXES] = axes_for(piece);
    launch.groups = divide_up(args.threads, launch.variant.group_size);
    launch.args = &args;
    launch.args_bytes =
        offsetof(struct row_args, axes) + (size_t)axes_for(piece) * sizeof *args.axes;
    return launch_kernel(rows->call->job, rows->call->job->state, &launch);
}

static opdock_status run_rows(const struct call *call, bool packed) {
    const struct rows rows = rows_of(call, packed);
    return run_in_pieces(&call->loop, MAX_AXES, MAX_ELEMENTS, run_piece, &rows);
}

static size_t describe_rows(const struct call *call, bool packed, char *text, size_t capacity) {
    const struct rows rows = rows_of(call, packed);
    const int32_t *set = rows.variant.settings;
    const int64_t length = call->loop.axes[0].length;
    return (size_t)snprintf(
        text, capacity, "%" PRId64 " x %" PRId64 " elements; %d %spacks of %d to a work-item",
        call->loop.count / length, length, packed ? set[SET_PACKS] : set[SET_PACK],
        set[SET_SHIFTED] ? "shifted " : "", packed ? set[SET_PACK] : 1);
}

static const char *accepts_packed(const struct call *call) {
    enum { MIN_SHIFTED_PACKS = 16 }; /* per row; about two of them go an element at a time */
    const opdock_axis *row = call->loop.axes;
    const struct variant variant = rows_of(call, true).variant;
    if (!buffers_are_aligned(call))
        return UNALIGNED_BUFFER;
    for (int i = 0; i < call->plan.operands; i++)
        if (row->stride[i] && row->stride[i] != element_size(&variant, i))
            return "elements are not adjacent along the output's rows";
    return variant.settings[SET_SHIFTED] &&
                   row->length / variant.settings[SET_PACK] < MIN_SHIFTED_PACKS
               ? "rows are short, and not aligned to a pack"
               : NULL;
}

static opdock_status run_packed(const struct call *call) {
    return run_rows(call, true);
}

static opdock_status run_strided(const struct call *call) {
    return run_rows(call, false);
}

static size_t describe_packed(const struct call *call, char *text, size_t capacity) {
    return describe_rows(call, true, text, capacity);
}

static size_t describe_strided(const struct call *call, char *text, size_t capacity) {
    return describe_rows(call, false, text, capacity);
}

const struct launcher packed_launcher = {accepts_packed, run_packed, describe_packed, NULL};
const struct launcher strided_launcher = {NULL, run_strided, describe_strided, NULL};
