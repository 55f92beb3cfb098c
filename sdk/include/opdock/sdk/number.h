/* Converts scalars to the bits of an element. It uses only integer arithmetic, so neither
 * flush-to-zero nor the rounding mode can change a result. */
#ifndef OPDOCK_SDK_NUMBER_H
#define OPDOCK_SDK_NUMBER_H

#include <opdock/types.h>

#ifdef __cplusplus
extern "C" {
#endif

static inline bool opdock_is_float(opdock_type type) {
    return type >= OPDOCK_F16 && type <= OPDOCK_F64;
}

/* These are for storage, so opdock_is_float leaves them out. */
static inline bool opdock_is_fp8(opdock_type type) {
    return type == OPDOCK_F8E4M3 || type == OPDOCK_F8E5M2;
}

static inline bool opdock_is_half(opdock_type type) {
    return type == OPDOCK_F16 || type == OPDOCK_BF16;
}

static inline bool opdock_is_signed(opdock_type type) {
    return type >= OPDOCK_I8 && type <= OPDOCK_I64;
}

/* The narrowest floating type that holds both floating types. */
static inline opdock_type opdock_promote_floats(opdock_type a, opdock_type b) {
    if (a == b)
        return a;
    return a == OPDOCK_F64 || b == OPDOCK_F64 ? OPDOCK_F64 : OPDOCK_F32;
}

/* Rounds any number, once and to nearest even, to a floating type. In fp8 what is too large
 * saturates, but for an infinity in f8e5m2. */
uint64_t opdock_round_number(opdock_value number, opdock_type type);

/* A number as sign, whole part and whether a fraction is left. */
typedef struct opdock_split {
    bool nan;
    bool negative; /* below zero */
    bool huge;     /* its magnitude is 2^64 or more, or it is an integer outside all 64-bit types */
    bool fraction;
    uint64_t whole;
} opdock_split;

opdock_split opdock_split_number(opdock_value number);

#ifdef __cplusplus
}
#endif
#endif
