/* Fills the compress tables when the plugin loads, so this file must run on any processor. */
#include "compress_tables.h"

uint8_t compress_table_8[1 << 8][8], compress_table_4[1 << 4][8];

static void fill(uint8_t (*orders)[8], int lanes) {
    for (int mask = 0; mask < 1 << lanes; mask++) {
        uint8_t *next = orders[mask];
        for (int wanted = 1; wanted >= 0; wanted--)
            for (int part = 0; part < 8; part++)
                if ((mask >> (part * lanes / 8) & 1) == wanted)
                    *next++ = (uint8_t)part;
    }
}

__attribute__((constructor)) static void fill_tables(void) {
    fill(compress_table_8, 8);
    fill(compress_table_4, 4);
}
