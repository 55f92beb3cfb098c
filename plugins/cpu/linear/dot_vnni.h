/* For bytes.h: products of bytes by VNNI. With the intrinsic, GCC 12 copies each sum between
 * registers. */
enum { TAKES_UNSIGNED = true, BYTE_TOKENS = 6 };

INLINE vi32 add_dot(vi32 sums, vec weights, vec x, bool is_signed) {
    (void)is_signed;
#ifdef __AVX512BW__
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(x));
#else
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(weights), "x"(x));
#endif
    return sums;
}
