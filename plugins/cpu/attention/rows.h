/* Finds rows in the tensors, and moves them to and from a kernel's scratch. */
#ifndef OPDOCK_CPU_ATTENTION_ROWS_H
#define OPDOCK_CPU_ATTENTION_ROWS_H

#include "kernels.h"
#include "real.h"

#include <float.h>

enum { K, V, CACHES };

INLINE const opdock_heads *cache_of(const opdock_attention_plan *plan, int which) {
    return which == K ? &plan->k : &plan->v;
}

INLINE int64_t features_of(const opdock_attention_plan *plan, int which) {
    return which == K ? plan->depth : plan->value_depth;
}

/* Whether the key axis has stride 1, and the features' axis does not. */
INLINE bool is_transposed(const opdock_heads *cache) {
    const int size = opdock_type_size(cache->arg->type);
    return cache->row == size && cache->column != size;
}

/* Consecutive keys that are evenly spaced in memory: part of one page, or of a plain cache. */
struct run {
    int64_t first, count;
    const char *at[CACHES]; /* the first key in k and in v */
    bool hidden;            /* its page is not in the pool */
};

/* Returns the longest run from key `first` on that does not pass `end`. */
INLINE struct run run_at(const struct block *block, int64_t first, int64_t end) {
    const opdock_attention_plan *plan = block->plan;
    int64_t page = 0;
    int64_t row = first;
    int64_t count = end - first;
    if (plan->paged) {
        page = opdock_page_at(plan, plan->page_table.arg->first, block->batch,
                              first / plan->page_size);
        row = first % plan->page_size;
        count = least_of(count, plan->page_size - row);
    }
    if (page < 0)
        return (struct run){first, count, {block->k, block->v}, true};
    return (struct run){first,
                        count,
                        {block->k + page * plan->k.batch + row * plan->k.row,
                         block->v + page * plan->v.batch + row * plan->v.row},
                        false};
}

/* Lines of elements, each at an address of its own, so that they may be in different pages. */
struct lines {
    const char *const *at;
    int64_t count, length;
    int64_t step; /* from one element to the next, in bytes */
    opdock_type type;
};

INLINE bool is_contiguous(struct lines lines) {
    return lines.step == opdock_type_size(lines.type) || lines.length <= 1;
}

/* Lists evenly spaced addresses, which need not be in a tensor. */
INLINE void list_lines(const char **to, uintptr_t first, int64_t step, int64_t count) {
    enum { AT_ONCE = VEC_BYTES / sizeof(uint64_t) };
    vu64 addresses;
    EACH (i, AT_ONCE)
        addresses[i] = (uint64_t)i;
    addresses = addresses * (uint64_t)step + first;
    for (int64_t i = 0; i < count; i += AT_ONCE, addresses += AT_ONCE * (uint64_t)step)
        vec_store((char *)(to + i), (vec)addresses, false);
}
enum { SPARE_LINES = 8 }; /* it may write so many past `count` */

/* A bump allocator for a task's scratch. Starting from 0, it measures the size. Each array is
 * followed by a spare cache line. */
INLINE void *alloc_bytes(uintptr_t *scratch, int64_t bytes) {
    const uintptr_t start = *scratch;
    *scratch += (uintptr_t)(round_up(bytes, LINE_BYTES) + LINE_BYTES);
    return (void *)start;
}

#define ALLOC(scratch, type, count) (type *)alloc_bytes(scratch, (int64_t)sizeof(type) * (count))

INLINE void copy_sized(char *to, int64_t to_step, const char *from, int64_t step, int64_t count,
                       size_t size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_step, from + i * step, size);
}

static void copy_elements(void *to, int64_t to_step, const void *from, int64_t step, int64_t count,
                          int size) {
    if (to_step == size && step == size) {
        memcpy(to, from, (size_t)(count * size));
        return;
    }
    switch (size) {
    case 1: copy_sized(to, to_step, from, step, count, 1); return;
    case 2: copy_sized(to, to_step, from, step, count, 2); return;
    case 4: copy_sized(to, to_step, from, step, count, 4); return;
    default: copy_sized(to, to_step, from, step, count, 8);
    }
}

/* Calls DO with a constant for the dtype, which is a float or fp8. */
#define WITH_TYPE(type, DO)                                                                        \
    switch (type) {                                                                                \
    case OPDOCK_F16: DO(OPDOCK_F16); break;                                                        \
    case OPDOCK_BF16: DO(OPDOCK_BF16); break;                                                      \
    case OPDOCK_F8E4M3: DO(OPDOCK_F8E4M3); break;                                                  \
    case OPDOCK_F8E5M2: DO(OPDOCK_F8E5M2); break;                                                  \
    default: DO(REAL_BITS == 64 && (type) == OPDOCK_F64 ? OPDOCK_F64 : OPDOCK_F32);                \
    }

INLINE void read_typed(real *to, int64_t pitch, struct lines lines, opdock_type type) {
    const int size = opdock_type_size(type);
    const int64_t whole = is_contiguous(lines) ? lines.length / LANES * LANES : 0;
    for (int64_t line = 0; line < lines.count; line++, to += pitch) {
        const char *from = lines.at[line];
        for (int64_t i = 0; i < whole; i += LANES)
            store(to + i, load_as_reals(type, from + i * size, LANES));
        for (int64_t i = whole; i < lines.length; i += LANES) {
            real gathered[LANES];
            const int64_t count = least_of(lines.length - i, LANES);
            const char *part = from + i * lines.step;
            if (lines.step != size)
                copy_elements(gathered, size, part, lines.step, count, size);
            store(to + i, load_as_reals(type, lines.step == size ? part : (char *)gathered, count));
        }
    }
}

/* Reads lines as reals, `pitch` apart, and pads each one's last vector with zeros. */
__attribute__((noinline)) static void read_lines(real *to, int64_t pitch,
                                                 const struct lines *lines){
#define READ(type) read_typed(to, pitch, *lines, type)
    WITH_TYPE(lines->type, READ)
#undef READ
}

INLINE struct lines queries_of(const struct block *block, int64_t first, int64_t count) {
    const opdock_attention_plan *plan = block->plan;
    return (struct lines){block->q + first, count, plan->depth, plan->q.column, plan->type};
}

INLINE void write_contiguous(char *const *to, const real *from, int64_t pitch, int64_t rows,
                             int64_t depth, opdock_type type) {
    const int64_t size = opdock_type_size(type);
    for (int64_t row = 0; row < rows; row++, from += pitch) {
        char *out = to[row];
        for (int64_t d = 0; d < depth; d += VEC_BYTES / size) {
            const vreal lower = load(from + d);
            store_some(out + d * size,
                       type == REAL_TYPE
                           ? (vec)lower
                           : vec_narrow(type, (vf32)lower, (vf32)load(from + d + LANES)),
                       (depth - d) * size);
        }
    }
}

/* Writes rows of the output from `first` on. `spare` must have room for one. */
static void write_rows(const struct block *block, int64_t first, int64_t rows, const real *from,
                       int64_t pitch, real *spare) {
    const opdock_type type = block->plan->type;
    const int64_t depth = block->plan->value_depth;
    const int64_t step = block->plan->out.column;
    const int size = opdock_type_size(type);
    char *const *to = block->out + first;
    if (step == size && type == REAL_TYPE) {
        write_contiguous(to, from, pitch, rows, depth, REAL_TYPE);
    } else if (step == size && REAL_BITS == 32 && type == OPDOCK_F16) {
        write_contiguous(to, from, pitch, rows, depth, OPDOCK_F16);
    } else if (step == size && REAL_BITS == 32) {
        write_contiguous(to, from, pitch, rows, depth, OPDOCK_BF16);
    } else {
        for (int64_t row = 0; row < rows; row++, from += pitch) {
            if (type != REAL_TYPE)
                FOR_ISA(convert)(spare, type, from, REAL_TYPE, depth);
            copy_elements(to[row], step, type == REAL_TYPE ? from : spare, size, depth, size);
        }
    }
}

/* Converts contiguous mask elements to the biases that are added to scores. A finite bias stays
 * finite. */
static inline void read_biases(real *to, opdock_type type, const void *from, int64_t count) {
    if (type == REAL_TYPE) {
        memcpy(to, from, (size_t)count * sizeof *to);
    } else if (type == OPDOCK_BOOL) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            to[i] = ((const uint8_t *)from)[i] ? 0 : MASKED;
    } else if (type == OPDOCK_F64) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++) {
            const double bias = ((const double *)from)[i];
            const double lowest = bias == -INFINITY ? bias : -FLT_MAX;
            const double highest = bias == INFINITY ? bias : FLT_MAX;
            to[i] = (real)(bias < lowest ? lowest : bias > highest ? highest : bias);
        }
    } else {
        FOR_ISA(convert)(to, REAL_TYPE, from, type, count);
    }
}

/* What the mask does to `count` keys from `first` on, in `rows` rows from `row` on. */
INLINE enum cover cover_of(const struct block *block, int64_t row, int64_t rows, int64_t first,
                           int64_t count) {
    const opdock_heads *mask = &block->plan->mask;
    return block->mask ? FOR_ISA(scan_mask)(mask, block->mask + first * mask->column,
                                            block->mask_offsets + row, rows, count)
                       : CLEAR;
}

#endif
