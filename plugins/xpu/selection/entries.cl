/* An entry holds an element's key and then its position, so the least comes first and none tie. An
 * element has WIDTH bytes, and an entry ENTRY. */
#if WIDTH == 8
typedef ulong key;
#else
typedef uint key;
#endif

#if ENTRY == 16
typedef ulong2 entry;

DEVICE entry entry_of(key own, long position) {
    return (entry)(position, own);
}

DEVICE long position_of(entry own) {
    return own.x;
}

DEVICE bool comes_before(entry a, entry b) {
    return a.y < b.y || (a.y == b.y && a.x < b.x);
}
#else
#if ENTRY == 8
typedef ulong entry;
#else
typedef uint entry;
#endif
#define POSITION_BITS (4 * ENTRY)

DEVICE entry entry_of(key own, long position) {
    return (entry)own << POSITION_BITS | (entry)position;
}

DEVICE long position_of(entry own) {
    return own & (((entry)1 << POSITION_BITS) - 1);
}

DEVICE bool comes_before(entry a, entry b) {
    return a < b;
}
#endif

/* Pads a run. A real entry that equals it may stand in for it, and the other way round. */
#define LAST_ENTRY (~(entry)(0))

DEVICE key key_of(key bits, const struct order *order) {
    const key all = (key)-1 >> (8 * sizeof(key) - 8 * WIDTH);
    const key sign = order->sign;
    const key size = bits & ~sign;
    if (WIDTH == 1 && order->truth)
        bits = bits != 0;
    if (WIDTH > 1 && sign)
        bits = size > (key)order->infinity ? sign - 1 : bits & sign ? -size & all : size;
    return bits ^ (key)order->flip;
}

#define SORT_BUFFERS                                                                               \
    global char *x, global char *values, global char *indices, global entry *scratch

DEVICE void find_row(global char **row, const struct sort_args *all, uint index) {
    UNROLL for (int i = 0; i < ROW_OPERANDS; i++) row[i] += all->offset[i];
    UNROLL for (int axis = 0; axis < AXES; axis++) {
        const uint digit = take_digit(&index, all->axes[axis].by);
        UNROLL for (int i = 0; i < ROW_OPERANDS; i++) row[i] += digit * all->axes[axis].stride[i];
        if (axis + 1 == all->ndim)
            break;
    }
}

DEVICE key element_at(global char *const *row, const struct sort_args *all, long position) {
    return LOAD_ELEMENT(global, row[X] + position * all->step[X], WIDTH);
}

/* A value is read again, since its key has lost the bits of a NaN or a zero. */
DEVICE void emit(global char *const *row, const struct sort_args *all, long place, entry own) {
    const long position = position_of(own);
    global char *index = row[INDICES] + place * all->step[INDICES];
    if (all->has_values)
        STORE_ELEMENT(global, row[VALUES] + place * all->step[VALUES], WIDTH,
                      element_at(row, all, position));
    if (all->index_bytes == 8)
        *(global long *)index = position;
    else if (all->index_bytes)
        *(global int *)index = (int)position;
}

/* How many entries a row's `index`th run has; none past the last. */
DEVICE long count_of(const struct runs *runs, const struct sort_args *all, long index) {
    return clamp(all->length - index * runs->span, 0L, runs->capacity);
}

DEVICE global entry *run_in(global entry *scratch, const struct runs *runs, uint row, long index) {
    return scratch + runs->start + row * runs->pitch + index * runs->capacity;
}
