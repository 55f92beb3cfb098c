/* What the AMX kernels share. */
#ifndef OPDOCK_CPU_SIMD_AMX_H
#define OPDOCK_CPU_SIMD_AMX_H

#include <stdint.h>

/* The configuration in which each of the 8 tile registers is a square of 16 x 16 words. */
static const struct {
    uint8_t palette, unused[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} square_tiles = {.palette = 1,
                  .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
                  .rows = {16, 16, 16, 16, 16, 16, 16, 16}};

#endif
