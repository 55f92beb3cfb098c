/* What every kernel uses, and as much of the host's headers as kernel_args.h needs. */
#if DOUBLES
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#if HALVES
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif
#pragma OPENCL FP_CONTRACT OFF

/* With DEVICE and UNROLL, every index into a private array or the arguments is a constant, so they
 * stay in registers. Loops therefore have constant bounds, and skip iterations inside. */
#define DEVICE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")

#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)

#define int32_t int
#define uint32_t uint
#define int64_t long
#define uint64_t ulong
#define OPDOCK_LOOP_OPERANDS 4

/* As opdock_type. */
#define BOOL 0
#define I8 1
#define I16 2
#define I32 3
#define I64 4
#define U8 5
#define U16 6
#define U32 7
#define U64 8
#define F16 9
#define BF16 10
#define F32 11
#define F64 12

typedef struct {
    uint length, multiplier, shift;
} opdock_divisor;

/* Returns the remainder, and leaves the quotient in `index`. */
DEVICE uint take_digit(uint *index, opdock_divisor by) {
    const uint whole = *index;
    *index = ((uint)((ulong)whole * by.multiplier >> 32) + whole) >> by.shift;
    return whole - *index * by.length;
}

/* An f16, bf16 or f32. */
DEVICE float float_at(global const char *at, uint type) {
    if (type == F32)
        return *(global const float *)at;
    return type == F16 ? vload_half(0, (global const half *)at)
                       : as_float((uint) * (global const ushort *)at << 16);
}

/* The bits of an element of `size` bytes, in memory of either space. */
#define LOAD_ELEMENT(space, at, size)                                                              \
    ((size) == 1   ? *(space const uchar *)(at)                                                    \
     : (size) == 2 ? *(space const ushort *)(at)                                                   \
     : (size) == 4 ? *(space const uint *)(at)                                                     \
                   : *(space const ulong *)(at))
#define STORE_ELEMENT(space, at, size, bits)                                                       \
    ((size) == 1   ? (void)(*(space uchar *)(at) = (uchar)(bits))                                  \
     : (size) == 2 ? (void)(*(space ushort *)(at) = (ushort)(bits))                                \
     : (size) == 4 ? (void)(*(space uint *)(at) = (uint)(bits))                                    \
                   : (void)(*(space ulong *)(at) = (bits)))
