/* How the attention kernels find, read and write elements. */

struct inputs {
    global const char *q, *k, *v, *mask, *kv_len, *sinks, *page_table, *q_offsets;
};

/* The buffers that both kernels take. */
#define OPERANDS                                                                                   \
    global const char *q, global const char *k, global const char *v, global const char *mask,     \
        global const char *kv_len, global const char *sinks, global const char *page_table,        \
        global const char *q_offsets, global char *out, global char *lse
#define INPUTS ((struct inputs){q, k, v, mask, kv_len, sinks, page_table, q_offsets})

DEVICE REAL number_at(global const char *at, uint type) {
#if DOUBLES
    if (type == F64) { /* a finite one stays finite */
        const double number = *(global const double *)at;
        return TYPE == F64 || !isfinite(number) ? number
                                                : clamp(number, -(double)FLT_MAX, (double)FLT_MAX);
    }
#endif
    return SERVING && is_fp8(type) ? from_fp8(*(global const uchar *)at, type) : float_at(at, type);
}

/* False if it is not finite. A mean of halves is too near their range to round out of it. */
DEVICE bool put_number(const struct attention_args *all, global char *at, REAL number) {
    const uint bits = as_uint((float)number);
    if (TYPE != F64 && Q_TYPE(all) == F16)
        vstore_half_rte((float)number, 0, (global half *)at);
    else if (TYPE != F64 && Q_TYPE(all) == BF16)
        *(global ushort *)at = isnan(number) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    else
        *(global REAL *)at = number;
    return isfinite(number);
}

/* In bytes, to the start of a row of q, the mask, sinks, out or lse. */
DEVICE long row_offset(const struct attention_args *all, int operand, long head, long row) {
    const struct heads steps = all->tensors[operand];
    return steps.offset + head / all->key_heads * steps.batch +
           (head % all->key_heads * all->group + row % all->group) * steps.head +
           row / all->group * steps.row;
}

DEVICE long partial_index(const struct attention_args *all, long head, long row, long part) {
    return ((head * all->group * all->queries + row) * all->parts + part) *
           (SUMS + all->value_head_dim);
}

/* A macro, as the slow path has a wider type. */
#define SCALED(all, dot)                                                                           \
    (USES(all, capped)                                                                             \
         ? real_from_bits((all)->softcap) *                                                        \
               tanh((dot)*real_from_bits((all)->scale) / real_from_bits((all)->softcap))           \
         : (dot)*real_from_bits((all)->scale))

DEVICE REAL masked(const struct attention_args *all, global const char *at, REAL score) {
    if (all->mask_type == BOOL)
        return *at ? score : HIDDEN;
    const REAL bias = number_at(at, all->mask_type);
    return bias == HIDDEN ? bias : score + bias;
}

/* What a row's scores are measured from. While all are hidden, their weights must still be 0. */
DEVICE REAL origin_for(REAL most) {
    return most == HIDDEN ? 0 : most;
}

/* What turns a row's weighted sums into its results. */
struct ending {
    REAL kept, total, lse;
};

/* Adds the sink, if any, to a total that is measured from `most`. */
DEVICE struct ending ending_of(const struct attention_args *all, REAL most, REAL total, REAL sink) {
    if (!SERVING)
        return (struct ending){1, total};
    const REAL origin = origin_for(fmax(most, sink));
    const REAL kept = exp(most - origin);
    total = total * kept + exp(sink - origin);
    return (struct ending){kept, total, origin + log(total)};
}

DEVICE REAL result_of(const struct attention_args *all, struct ending ending, REAL sum) {
    const REAL mean = ending.total == 0 ? 0 : sum / ending.total;
    return SERVING ? mean * ending.kept * real_from_bits(all->v_scale) : mean;
}

DEVICE void put_lse(const struct attention_args *all, global char *lse, long head, long row,
                    struct ending ending) {
    if (USES(all, has_lse))
        *(global float *)(lse + row_offset(all, LSE, head, row)) = ending.lse;
}
