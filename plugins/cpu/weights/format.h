/* cpu/panels, the one format of packed weights, which every instruction set reads.
 *
 * A matrix is cut into panels of 16 rows, which lie one after another. Within a panel the rows are
 * interleaved, so a vector holds the same columns of several rows, and one broadcast of x feeds
 * them all. A panel is a run of blocks of 256 columns, and is read as one sequential stream. A
 * block has a header with its scales and offsets, as [group][row] in their own dtypes, and then its
 * values. Where a group is a whole row, the panel has a single header before its first block.
 *
 *   floats but bf16   [column][row]
 *   bf16              [pair of columns][row][2], as dot-product instructions take them
 *   8 bits            [4 columns][row][4], likewise. Such a cache line is a quad
 *   4 bits            two quads share a line: the first has the low nibbles
 *   5 and 6 bits      a unit of 8 quads is 4 such lines, and then 1 or 2 lines of the upper bits
 *
 * Signed values are stored with half their range added. Rows are padded to a panel, columns to a
 * unit and headers to a cache line, all with zeros. */
#ifndef OPDOCK_CPU_FORMAT_H
#define OPDOCK_CPU_FORMAT_H

#include "strided.h"

enum { PANEL = 16 };             /* rows */
enum { BLOCK = 256, UNIT = 32 }; /* columns */

/* In the order of opdock_encoding. */
enum factor { SCALE, OFFSET, SUPER_SCALE, SUPER_OFFSET, FACTORS };

struct header {
    int32_t at[FACTORS]; /* each factor's distance from the header's start */
    int32_t bytes;
};

struct layout {
    opdock_weight weight;
    opdock_type types[FACTORS]; /* OPDOCK_TYPE_COUNT for a factor that is absent */
    bool integers;
    bool whole_rows; /* a group is a whole row, or there are no groups */
    int32_t bias;    /* what is added to an integer that is stored */
    struct header header, last_header;
    int64_t blocks, panels; /* of a panel, and of a matrix */
    int64_t block_bytes, panel_bytes;
};

extern const opdock_format panels_format;

struct layout layout_of(opdock_weight weight);

/* One block of one panel. */
struct block {
    char *header_start;
    const struct header *header;
    char *values;
    int64_t depth; /* its columns, with their padding */
};

static inline int64_t values_bytes(const struct layout *layout, int64_t columns) {
    return columns * layout->weight.encoding.bits * (PANEL / 8);
}

static inline struct block block_at(const struct layout *layout, char *panel, int64_t index) {
    const struct header *header =
        index == layout->blocks - 1 ? &layout->last_header : &layout->header;
    char *start = panel + index * layout->block_bytes;
    const int64_t depth = least_of(BLOCK, layout->weight.depth - index * BLOCK);
    return (struct block){layout->whole_rows ? panel : start, header, start + header->bytes,
                          (depth + UNIT - 1) & -UNIT};
}

/* How many of the factor the block has for each row, padding aside. */
static inline int64_t factor_count(const struct layout *layout, enum factor factor, int64_t block) {
    const int64_t depth = least_of(BLOCK, layout->weight.depth - block * BLOCK);
    return layout->whole_rows || factor >= SUPER_SCALE ? 1 : depth / layout->weight.encoding.group;
}

/* One row's factors in a block. */
static inline struct strided factors_of_row(const struct layout *layout, struct block block,
                                            enum factor factor, int64_t row) {
    const int64_t size = opdock_type_size(layout->types[factor]);
    return (struct strided){block.header_start + block.header->at[factor] + row * size,
                            PANEL * size, layout->types[factor]};
}

/* Writes the values that one block of a row stands for, and perhaps its padding too. */
void unpack_block(const struct isa *isa, const struct layout *layout, char *matrix, int64_t row,
                  int64_t index, double to[BLOCK]);

opdock_status pack_run(const opdock_job *job);
opdock_status unpack_run(const opdock_job *job);

#endif
