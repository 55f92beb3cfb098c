/* ggml's rotary embeddings, with all their scalings, as a table of frequencies. */
#include "plan.h"

/* The places of a ROPE node's parameters. */
enum {
    FEATURES = 1,
    MODE,
    UNTRUNCATED,
    TRAINED_CONTEXT,
    BASE,
    SCALE,
    EXTRAPOLATION,
    MAGNITUDE,
    BETA_FAST,
    BETA_SLOW,
    FIRST_FEATURE = 15
};

/* `values` holds the divisors. YaRN takes the scale off the fast pairs, along a ramp. */
static void compute_frequencies(const ggml_tensor *node, struct table *table) {
    const float base = ggml_get_op_params_f32(node, BASE);
    const double scale = (double)ggml_get_op_params_f32(node, SCALE);
    const double extrapolation = (double)ggml_get_op_params_f32(node, EXTRAPOLATION);
    float ramp[2];
    ggml_rope_yarn_corr_dims(node->op_params[FEATURES], node->op_params[TRAINED_CONTEXT], base,
                             ggml_get_op_params_f32(node, BETA_FAST),
                             ggml_get_op_params_f32(node, BETA_SLOW), !node->op_params[UNTRUNCATED],
                             ramp);
    for (int64_t pair = 0; pair < table->count; pair++) {
        const double along = (double)(((float)pair - ramp[0]) / fmaxf(ramp[1] - ramp[0], 0.001F));
        const double unscaled = extrapolation * (1 - fmin(fmax(along, 0), 1));
        const double plain = pow((double)base, -(double)pair / (double)table->count);
        table->values[pair] =
            (float)(plain / (double)table->values[pair] * (scale + (1 - scale) * unscaled));
    }
}

/* Takes the table. Returns the memory of the plan's equal one, or NULL. */
static void *keep_table(struct builder *builder, struct table *table) {
    opdock_device *device = builder->device->handle;
    const size_t bytes = (size_t)table->count * sizeof(float);
    for (const struct table *kept = builder->plan.tables; kept; kept = kept->next)
        if (kept->count == table->count && memcmp(kept->values, table->values, bytes) == 0) {
            free(table);
            return kept->memory;
        }
    if (!succeeds(ops.api->allocate(device, bytes, &table->memory)) ||
        !succeeds(ops.api->transfer(device, OPDOCK_TO_DEVICE, table->memory, 0, table->values,
                                    bytes, NULL))) {
        ops.api->release(device, table->memory);
        free(table);
        return NULL;
    }
    table->next = builder->plan.tables;
    builder->plan.tables = table;
    return table->memory;
}

static void *frequencies_of(struct builder *builder, const ggml_tensor *node, int64_t pairs) {
    const ggml_tensor *divisors = node->src[2];
    struct table *table = calloc(1, sizeof *table + (size_t)pairs * sizeof(float));
    if (!table)
        return NULL;
    table->count = pairs;
    for (int64_t pair = 0; pair < pairs; pair++)
        table->values[pair] = 1;
    if (divisors) {
        ggml_backend_tensor_get(divisors, table->values, 0, (size_t)pairs * sizeof(float));
        builder->plan.single_use |= divisors->buffer->usage != GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
    }
    compute_frequencies(node, table);
    return keep_table(builder, table);
}

struct rope rope_of(struct builder *builder, const ggml_tensor *node) {
    const int32_t mode = node->op_params[MODE];
    const int64_t pairs = node->op_params[FEATURES] / 2;
    if ((mode != GGML_ROPE_TYPE_NORMAL && mode != GGML_ROPE_TYPE_NEOX) ||
        node->op_params[FIRST_FEATURE] || (node->src[2] && node->src[2]->op != GGML_OP_NONE))
        return (struct rope){.frequencies = invalid()};
    void *memory = builder->probing ? NULL : frequencies_of(builder, node, pairs);
    float magnitude = ggml_get_op_params_f32(node, MAGNITUDE);
    if (ggml_get_op_params_f32(node, EXTRAPOLATION) != 0)
        magnitude *= 1 - logf(ggml_get_op_params_f32(node, SCALE)) / 10;
    return (struct rope){memory || builder->probing ? contiguous(memory, 0, OPDOCK_F32, 1, &pairs)
                                                    : invalid(),
                         boolean(mode == GGML_ROPE_TYPE_NORMAL), real(magnitude)};
}
