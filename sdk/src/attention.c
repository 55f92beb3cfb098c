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

opdock_attention_plan opdock_plan_attention(const opdock_job *job) {
    const opdock_arg *q = &job->args[OPDOCK_ATTENTION_Q];
    const opdock_arg *v = &job->args[OPDOCK_ATTENTION_V];
    const opdock_arg *lengths = &job->args[OPDOCK_ATTENTION_KV_LEN];
    const opdock_value causal = job->args[OPDOCK_ATTENTION_CAUSAL].value;
    return (opdock_attention_plan){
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
        .long_lengths = lengths->value.tag == OPDOCK_TAG_TENSOR && lengths->type == OPDOCK_I64,
        .scale = scale_of(job->args[OPDOCK_ATTENTION_SCALE].value, q->shape[3])};
}

opdock_attention_cut opdock_cut_attention(const opdock_attention_plan *plan, int64_t block_rows,
                                          int64_t slice_features, int64_t tile_keys,
                                          int64_t wanted) {
    enum { FEWEST_TILES = 4 }; /* fewer tiles are not worth a part of their own */
    const int64_t heads = plan->batches * plan->key_heads;
    const int64_t rows = plan->group * plan->queries;
    const int64_t tiles = plan->keys ? divide_up(plan->keys, tile_keys) : 1;
    opdock_attention_cut cut = {.blocks = divide_up(rows, block_rows),
                                .slices = divide_up(plan->value_depth, slice_features)};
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
