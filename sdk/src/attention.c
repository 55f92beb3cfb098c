/* Reads an attention call's arguments, and splits its work among thread groups. */
#include <opdock/sdk/integers.h>

#include <opdock/positions.h>
#include <opdock/sdk/attention.h>

#include <math.h>

/* Aligns the tensor's last axis with axis `rank` - 1 of (batch, head, row, column). */
static opdock_heads heads_of(const opdock_arg *arg, int32_t rank) {
    int64_t steps[4] = {0};
    if (arg->value.tag != OPDOCK_TAG_TENSOR)
        return (opdock_heads){0};
    for (int32_t axis = 0; axis < arg->ndim && arg->count; axis++)
        if (arg->shape[axis] > 1)
            steps[rank - arg->ndim + axis] = arg->strides[axis] * opdock_type_size(arg->type);
    return (opdock_heads){arg, steps[0], steps[1], steps[2], steps[3]};
}

static double scale_of(opdock_value given, int64_t depth) {
    if (given.tag == OPDOCK_TAG_ABSENT)
        return depth ? 1 / sqrt((double)depth) : 1;
    return given.tag == OPDOCK_TAG_INT ? (double)given.as.i : given.as.f;
}

static bool is_long(const opdock_arg *arg) {
    return arg->value.tag == OPDOCK_TAG_TENSOR && arg->type == OPDOCK_I64;
}

/* Adds what came with revision 2. */
static void plan_serving(opdock_attention_plan *plan, const opdock_arg *args) {
    const opdock_arg *table = &args[OPDOCK_ATTENTION_PAGE_TABLE];
    const opdock_arg *offsets = &args[OPDOCK_ATTENTION_Q_OFFSETS];
    const opdock_value window = args[OPDOCK_ATTENTION_WINDOW].value;
    const opdock_value softcap = args[OPDOCK_ATTENTION_SOFTCAP].value;
    plan->scale *= args[OPDOCK_ATTENTION_K_SCALE].value.as.f;
    plan->v_scale = args[OPDOCK_ATTENTION_V_SCALE].value.as.f;
    plan->softcap = softcap.tag ? softcap.as.f : 0;
    plan->half = args[OPDOCK_ATTENTION_PRECISION].value.as.i == OPDOCK_PRECISION_HALF;
    plan->sinks = heads_of(&args[OPDOCK_ATTENTION_SINKS], 2);
    plan->sinks_type = args[OPDOCK_ATTENTION_SINKS].type;
    plan->lse = heads_of(&args[OPDOCK_ATTENTION_LSE], 3);
    if (table->value.tag) {
        const opdock_heads steps = heads_of(table, 2);
        plan->page_table = (opdock_heads){table, .batch = steps.batch, .column = steps.head};
        plan->paged = true;
        plan->long_pages = is_long(table);
        plan->page_size = plan->keys;
        plan->pool_pages = plan->k.arg->shape[0];
        plan->keys *= table->shape[1];
    }
    if (offsets->value.tag) {
        plan->q_offsets = heads_of(offsets, 1);
        plan->ragged = true;
        plan->long_offsets = is_long(offsets);
        plan->batches = offsets->count - 1;
    }
    if (window.tag && window.as.i < (plan->bottom_right ? plan->keys : plan->queries))
        plan->window = window.as.i;
}

opdock_attention_plan opdock_plan_attention(const opdock_job *job) {
    const opdock_arg *q = &job->args[OPDOCK_ATTENTION_Q];
    const opdock_arg *v = &job->args[OPDOCK_ATTENTION_V];
    const opdock_arg *lengths = &job->args[OPDOCK_ATTENTION_KV_LEN];
    const opdock_value causal = job->args[OPDOCK_ATTENTION_CAUSAL].value;
    opdock_attention_plan plan = {
        .type = q->type,
        .q = heads_of(q, 4),
        .k = heads_of(&job->args[OPDOCK_ATTENTION_K], 4),
        .v = heads_of(v, 4),
        .out = heads_of(&job->args[OPDOCK_ATTENTION_OUT], 4),
        .mask = heads_of(&job->args[OPDOCK_ATTENTION_MASK], 4),
        .kv_len = heads_of(lengths, 1),
        .batches = q->shape[0],
        .key_heads = v->shape[1],
        .queries = q->shape[2],
        .keys = v->shape[2],
        .depth = q->shape[3],
        .value_depth = v->shape[3],
        .group = v->shape[1] ? q->shape[1] / v->shape[1] : 0,
        .causal = causal.tag == OPDOCK_TAG_ENUM || causal.as.i,
        .bottom_right = causal.tag == OPDOCK_TAG_ENUM && causal.as.i == OPDOCK_BOTTOM_RIGHT,
        .long_lengths = is_long(lengths),
        .scale = scale_of(job->args[OPDOCK_ATTENTION_SCALE].value, q->shape[3]),
        .k_type = job->args[OPDOCK_ATTENTION_K].type,
        .v_type = v->type,
        .v_scale = 1,
        .sinks_type = OPDOCK_TYPE_COUNT};
    if (job->arg_count > OPDOCK_ATTENTION_LSE) /* an older library's op ends at `out` */
        plan_serving(&plan, job->args);
    return plan;
}

opdock_attention_cut opdock_cut_attention(const opdock_attention_plan *plan, int64_t block_rows,
                                          int64_t slice_features, int64_t tile_keys,
                                          int64_t wanted) {
    enum { FEWEST_TILES = 4 }; /* fewer tiles are not worth a part of their own */
    const int64_t heads = plan->batches * plan->key_heads;
    const int64_t rows = plan->group * plan->queries;
    const int64_t tiles = plan->keys ? divide_up(plan->keys, tile_keys) : 1;
    opdock_attention_cut cut = {
        .blocks = divide_up(rows, block_rows),
        .slices = plan->value_depth ? divide_up(plan->value_depth, slice_features) : 1};
    const int64_t uncut = heads * cut.blocks * cut.slices;
    const int64_t parts =
        wanted / uncut < tiles / FEWEST_TILES ? wanted / uncut : tiles / FEWEST_TILES;
    const int64_t part_tiles = divide_up(tiles, parts ? parts : 1);
    cut.parts = divide_up(tiles, part_tiles);
    cut.part_keys = part_tiles * tile_keys;
    cut.groups = uncut * cut.parts;
    cut.partial_numbers = cut.parts > 1 ? heads * rows * cut.parts * (plan->value_depth + 2) : 0;
    return cut;
}
