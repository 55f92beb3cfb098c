/* Tables that emulate a compress instruction on AVX2. For each mask of 8 or of 4 lanes, they give
 * the permutation of eight 32-bit parts that puts the selected lanes first. */
#ifndef OPDOCK_CPU_SELECTION_COMPRESS_TABLES_H
#define OPDOCK_CPU_SELECTION_COMPRESS_TABLES_H

#include <stdint.h>

extern uint8_t compress_table_8[1 << 8][8], compress_table_4[1 << 4][8];

#endif
