/* Conversions of the two fp8 types. f16 holds each of their values. */
#pragma once

#include "floats.cuh"

#include <cuda_fp8.h>

DEVICE __half from_fp8(uint8_t byte, int type) {
    return type == OPDOCK_F8E4M3 ? __nv_cvt_fp8_to_halfraw(byte, __NV_E4M3)
                                 : __nv_cvt_fp8_to_halfraw(byte, __NV_E5M2);
}

/* What is too large saturates, but an infinity in f8e5m2 stays one. */
DEVICE uint8_t to_fp8(float value, int type) {
    if (type == OPDOCK_F8E4M3)
        return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3);
    /* The bits of an infinity follow those of the largest number. */
    return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E5M2) + (isinf(value) ? 1 : 0);
}
