/* Packs a weight's values, and pads them with values of 0. A work-item makes 16 bytes of the first
 * plane, and the high bits that go with them. */
DEVICE void report_misfit(volatile global uint *spans, ulong index, uint byte) {
    atomic_min(&spans[index >> SPAN_LOG2], (uint)(index % (1 << SPAN_LOG2)) << 8 | byte);
}

KERNEL pack_values(global char *packed, global const char *from, volatile global uint *spans,
                   const struct transfer_args all) {
    const struct item item = item_of(&all);
    const uint bits = all.weight.bits;
    const uint high_bits = bits < 8 ? bits - 4 : 0;
    const uint low_bits = bits - high_bits;
    const uint count = 128 / low_bits;
    ulong2 low = 0;
    ulong high = 0;
    if (!item.exists)
        return;
    for (uint i = 0; i < count; i++) {
        const long k = item.index * count + i;
        ulong given = 0;
        if (k < all.length)
            given = LOAD_ELEMENT(global, from + item.row_start + k * all.tensor.step,
                                 size_of(all.tensor.type));
        ulong value = bits <= 8 ? (given + all.weight.zero) & 0xff : given;
        if (all.checks && value >> bits) {
            report_misfit(spans, item.row * all.length + k, given);
            return;
        }
        if (bits < 8) {
            const uint place = i / RUN * high_bits;
            high |= value >> 4 << (place / 4 * 32 + i % RUN * 4 + place % 4);
            value &= 15;
        }
        value <<= i * low_bits % 64;
        low |= i * low_bits < 64 ? (ulong2)(value, 0) : (ulong2)(0, value);
    }
    if (all.checks)
        return;
    packed += all.packed_start;
    ((global ulong2 *)(packed + item.row * all.weight.row))[item.index] = low;
    if (high_bits)
        STORE_ELEMENT(global,
                      packed + all.weight.high_start + item.row * all.weight.high_row +
                          item.index * 4 * high_bits,
                      4 * high_bits, high);
}
