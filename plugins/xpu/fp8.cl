/* Between vectors of fp8 elements, each in the low byte of a word, and vectors of f32. */
#define F8E4M3 14
#define F8E5M2 15

DEVICE bool is_fp8(uint type) {
    return type >= F8E4M3;
}

/* Turns the high byte of each half of a word into an f16. An f8e5m2 is that byte already. An
 * f8e4m3, one bit lower, is an f16 of 1/256 its value; only its NaN carries into the exponent's top
 * bit. */
DEVICE uints fp8_as_halves(uints words, uint type) {
    if (type == F8E5M2)
        return words & 0xff00ff00;
    const uints sizes = words >> 1 & 0x3f803f80;
    return (words & 0x80008000) | sizes | ((sizes + 0x00800080) & 0x40004000);
}

/* Widens the low half of each word that fp8_as_halves gave. */
DEVICE floats from_fp8_halves(uints words, uint type) {
    const PACKED(ushort) halves = CONVERT(ushort, words);
    return PACKED(vload_half)(0, (const half *)&halves) * (type == F8E5M2 ? 1.0f : 256.0f);
}

DEVICE floats from_fp8(uints bits, uint type) {
    return from_fp8_halves(fp8_as_halves(bits << 8, type), type);
}

/* Rounds by adding a power of two so large that the sum's last bit is one step of the fp8. */
DEVICE uints to_fp8(floats all, uint type) {
    const uint fraction_bits = type == F8E5M2 ? 2 : 3;
    const uint least_exponent = type == F8E5M2 ? 127 - 14 : 127 - 6;
    const floats size = fmin(fabs(all), type == F8E5M2 ? 57344.0f : 448.0f);
    const uints exponent = max(AS(uint, size) >> 23, least_exponent);
    const uints large = (exponent + 23 - fraction_bits) << 23;
    const uints steps = AS(uint, size + AS(float, large)) - large;
    uints bits = steps + ((exponent - least_exponent) << fraction_bits);
    if (type == F8E5M2)
        bits = fabs(all) == INFINITY ? (uints)0x7c : bits;
    return (all != all ? (uints)0x7f : bits) | (AS(uint, all) >> 24 & 0x80);
}
