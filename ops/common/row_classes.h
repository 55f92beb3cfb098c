/* The classes of an op that reduces each row: a range of widths, with few rows or many. */
#ifndef OPDOCK_OPS_ROW_CLASSES_H
#define OPDOCK_OPS_ROW_CLASSES_H

#include <stdint.h>

enum { ROW_WIDTHS = 3, ROW_CLASSES = 2 * ROW_WIDTHS };

static inline uint32_t row_class(int64_t rows, int64_t width) {
    enum { MAX_HEAD = 512, MAX_HIDDEN = 16384, FEW_ROWS = 64 };
    return (rows > FEW_ROWS ? ROW_WIDTHS : 0U) + (width > MAX_HEAD) + (width > MAX_HIDDEN);
}

struct typical_rows {
    int rows, width;
};

static inline struct typical_rows typical_rows(uint32_t class_index) {
    static const struct typical_rows all[ROW_CLASSES] = {{32, 128},    {1, 4096},    {1, 65536},
                                                         {32768, 128}, {2048, 4096}, {128, 65536}};
    return all[class_index];
}

#endif
