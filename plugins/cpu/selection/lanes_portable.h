/* One word at a time, without branches: see lanes.h. */
typedef word lanes;

INLINE lanes lanes_min(lanes a, lanes b) {
    return b < a ? b : a;
}

INLINE lanes lanes_max(lanes a, lanes b) {
    return b < a ? a : b;
}

INLINE unsigned lanes_below(lanes a, lanes b) {
    return a < b;
}

INLINE lanes lanes_where_below(lanes a, lanes b, lanes then, lanes otherwise) {
    return otherwise ^ ((then ^ otherwise) & -(word)(a < b));
}

INLINE lanes lanes_widen(const char *from, int width, int64_t count) {
    (void)count;
    return (word)read_bits(from, width);
}

INLINE lanes lanes_load_part(const word *from, int64_t count) {
    return count > 0 ? *from : WORD_MAX;
}

INLINE void lanes_store_part(word *to, lanes value, int64_t count) {
    if (count > 0)
        *to = value;
}

INLINE lanes lanes_compress(lanes value, unsigned mask) {
    (void)mask;
    return value;
}

INLINE void lanes_store_split(word *left, word *right, lanes value, unsigned mask) {
    (void)mask;
    *left = right[-1] = value;
}
