/* How a pointwise kernel holds and moves its operands.
 *
 * A pack is PACK elements of one operand, in the low bytes of a uint4: all sixteen for the widest.
 * An operand in REPEATS has one element for the whole pack, and holds just that. */
#define PACKED(name) JOIN(name, PACK)
#define size_of(operand) (SIZES >> 4 * (operand)&15)
#define repeats(operand) (REPEATS >> (operand)&1)
/* Rare mixes of dtypes share a kernel for their sizes, and choose as they run. */
#define type_of(common, operand) ((TYPES < 0 ? (common)->types : TYPES) >> 4 * (operand)&15)

#define BUFFERS global char *b0, global char *b1, global char *b2, global char *b3
#define EACH_OPERAND(i) UNROLL for (int i = 0; i < OPERANDS; i++)
#define EACH_INPUT(i) UNROLL for (int i = 1; i < OPERANDS; i++)

/* A pack's elements, each in a word of its own. */
#define WIDE (SIZES & 0x8888)
#if WIDE
#define WORD ulong
#else
#define WORD uint
#endif
typedef PACKED(WORD) words;
#define to_words PACKED(JOIN(convert_, WORD))
union spread {
    words all;
    WORD at[PACK];
};

#if PACK == 2
#define FIRST s01
#elif PACK == 4
#define FIRST s0123
#elif PACK == 8
#define FIRST s01234567
#else
#define FIRST s0123456789abcdef
#endif

DEVICE words unpack(uint4 pack, int operand) {
    if (repeats(operand))
        return (words)((WORD)as_ulong2(pack).x);
#if PACK <= 2
    if (size_of(operand) == 8)
        return to_words(as_ulong2(pack));
#endif
#if PACK <= 4
    if (size_of(operand) == 4)
        return to_words(pack.FIRST);
#endif
#if PACK <= 8
    if (size_of(operand) == 2)
        return to_words(as_ushort8(pack).FIRST);
#endif
    return to_words(as_uchar16(pack).FIRST);
}

DEVICE uint4 pack_of(words all, int operand) {
    uchar16 bytes = 0;
    ushort8 shorts = 0;
    uint4 ints = 0;
#if PACK <= 2
    if (size_of(operand) == 8)
        return as_uint4(convert_ulong2(all));
#endif
#if PACK <= 4
    ints.FIRST = PACKED(convert_uint)(all);
#endif
#if PACK <= 8
    shorts.FIRST = PACKED(convert_ushort)(all);
#endif
    bytes.FIRST = PACKED(convert_uchar)(all);
    return size_of(operand) == 4   ? ints
           : size_of(operand) == 2 ? as_uint4(shorts)
                                   : as_uint4(bytes);
}

DEVICE uint4 low_bytes(ulong bits) {
    return (uint4)(as_uint2(bits), 0, 0);
}

DEVICE uint word_in(uint4 pack, int index) {
    return index == 0 ? pack.x : index == 1 ? pack.y : index == 2 ? pack.z : pack.w;
}

/* These two are for single elements. Given a vector of narrow ones instead, a compiler may keep
 * each in a register of its own. */
DEVICE WORD element_in(uint4 pack, int index, int size) {
    const uint low = word_in(pack, index * size / 4);
    return size == 8 ? upsample(word_in(pack, 2 * index + 1), low) : low >> index * size % 4 * 8;
}

DEVICE uint4 with_element(uint4 pack, int index, int size, ulong bits) {
    const int word = index * size / 4;
    const uint low = (uint)bits << index * size % 4 * 8;
    const uint high = size == 8 ? bits >> 32 : 0;
    return (uint4)(pack.x | (word == 0 ? low : 0),
                   pack.y | (word == 1   ? low
                             : word == 0 ? high
                                         : 0),
                   pack.z | (word == 2 ? low : 0),
                   pack.w | (word == 3   ? low
                             : word == 2 ? high
                                         : 0));
}

/* An aligned power of two of bytes, in memory of either space. */
#define LOAD_VECTOR(space, at, bytes)                                                              \
    ((bytes) == 16  ? *(space const uint4 *)(at)                                                   \
     : (bytes) == 8 ? (uint4)(*(space const uint2 *)(at), 0, 0)                                    \
                    : (uint4)((uint)LOAD_ELEMENT(space, at, bytes), 0, 0, 0))
#define STORE_VECTOR(space, at, bytes, vector)                                                     \
    ((bytes) == 16  ? (void)(*(space uint4 *)(at) = (vector))                                      \
     : (bytes) == 8 ? (void)(*(space uint2 *)(at) = (vector).xy)                                   \
                    : STORE_ELEMENT(space, at, bytes, (vector).x))

DEVICE bool is_number(const struct pointwise_args *common, int operand) {
    return common->numbers >> operand & 1;
}

DEVICE uint4 load_pack(const struct pointwise_args *common, int operand, global const char *at) {
    if (!repeats(operand))
        return LOAD_VECTOR(global, at, PACK * size_of(operand));
    return low_bytes(is_number(common, operand) ? common->bits[operand]
                                                : LOAD_ELEMENT(global, at, size_of(operand)));
}

/* The first `valid` elements, which lie `step` bytes apart. */
DEVICE uint4 gather(const struct pointwise_args *common, int operand, global const char *at,
                    long step, int valid) {
    uint4 pack = 0;
    if (repeats(operand))
        return load_pack(common, operand, at);
    if (is_number(common, operand))
        return pack_of((words)((WORD)common->bits[operand]), operand);
    UNROLL for (int i = 0; i < PACK; i++) pack =
        with_element(pack, i, size_of(operand),
                     i < valid ? LOAD_ELEMENT(global, at + i * step, size_of(operand)) : 0);
    return pack;
}

DEVICE void scatter(uint4 pack, global char *at, long step, int valid) {
    UNROLL for (int i = 0; i < PACK; i++) if (i < valid)
        STORE_ELEMENT(global, at + i * step, size_of(0), element_in(pack, i, size_of(0)));
}

DEVICE void store_pack(uint4 pack, global char *at) {
    if (FAMILY == COMPARE && !FUSED)
        scatter(pack, at, 1, PACK);
    else
        STORE_VECTOR(global, at, PACK * size_of(0), pack);
}

DEVICE void step_along(global char **at, uint index, const struct axis *axis) {
    EACH_OPERAND (i)
        at[i] += index * axis->stride[i];
}
