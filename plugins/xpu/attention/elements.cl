/* How the attention kernels find, read and write elements of TYPE, which they hold as REAL. */
#if TYPE == F64
#define REAL double
#define SCALE(all) as_double((all)->scale)
#else
#define REAL float
#define SCALE(all) as_float((uint)(all)->scale)
#endif
#define HIDDEN ((REAL)-INFINITY) /* the score of a key that is not attended to */

DEVICE REAL number_at(global const char *at, uint type) {
#if DOUBLES
    if (type == F64) { /* a finite one stays finite */
        const double number = *(global const double *)at;
        return TYPE == F64 || !isfinite(number) ? number
                                                : clamp(number, -(double)FLT_MAX, (double)FLT_MAX);
    }
#endif
    return float_at(at, type);
}

/* False if it is not finite. A mean of halves is too near their range to round out of it. */
DEVICE bool put_number(global char *at, REAL number) {
#if TYPE == F16
    vstore_half_rte(number, 0, (global half *)at);
#elif TYPE == BF16
    const uint bits = as_uint(number);
    *(global ushort *)at = isnan(number) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#else
    *(global REAL *)at = number;
#endif
    return isfinite(number);
}

/* In bytes, to the start of a row of q, the mask or out. */
DEVICE long row_offset(const struct attention_args *all, int operand, long head, long row) {
    const struct heads steps = all->tensors[operand];
    return steps.offset + head / all->key_heads * steps.batch +
           (head % all->key_heads * all->group + row % all->group) * steps.head +
           row / all->group * steps.row;
}

/* The same for a head of k or v, or for its batch entry in kv_len. */
DEVICE long head_offset(const struct attention_args *all, int operand, long head) {
    const struct heads steps = all->tensors[operand];
    return steps.offset + head / all->key_heads * steps.batch + head % all->key_heads * steps.head;
}

DEVICE long partial_index(const struct attention_args *all, long head, long row, long part) {
    return ((head * all->group * all->queries + row) * all->parts + part) *
           (SUMS + all->value_head_dim);
}

DEVICE long valid_keys(const struct attention_args *all, global const char *kv_len, long head) {
    if (!all->has_lengths)
        return all->keys;
    global const char *at = kv_len + head_offset(all, KV_LEN, head);
    const long given = all->long_lengths ? *(global const long *)at : *(global const int *)at;
    return clamp(given, 0L, all->keys);
}

DEVICE long seen_by(const struct attention_args *all, long valid, long row) {
    const long seen = row / all->group + 1 + (all->bottom_right ? valid - all->queries : 0);
    return all->causal ? clamp(seen, 0L, valid) : valid;
}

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
