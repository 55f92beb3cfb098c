/* The product of a decoded block by AVX-512's dot products of bf16 pairs. */
#include "lanes.h"

/* With the intrinsic, GCC 12 copies each sum between registers. */
INLINE vf32 add_product(vf32 sums, vf32 weights, vf32 x) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(x));
    return sums;
}

#include "multiply.h"

void multiply_pairs(struct multiplication *work) {
    multiply_block(work);
}
