/* For decode.c: products with the lines of K or V in a chunk. They go in steps of RUN lines of one
 * head, and prefetch the lines of a later step. The heads take turns, so that the steps follow the
 * order of memory. */
#include "decode_step.h"

/* Touching so many cache lines starts the processor's own prefetcher on a page. */
enum { TOUCHED_LINES = 4 };

/* The rows of `a` are finite up to whole vectors, and those of `to` have room for SPAN / 2 whole
 * vectors past their end. */
struct product {
    real *to;
    const real *a;
    int64_t to_pitch, a_pitch;
    int64_t rows;             /* of `a` and `to`, for each head */
    struct lines b;           /* of the first head. The list can be read to a multiple of SIDE */
    int64_t heads, head_step; /* each head's lines are so many bytes past the last one's */
    int64_t turn;             /* each head takes so many lines in its turn, and at least RUN */
    int64_t listed;           /* the list's length, with what is only there to be prefetched */
    int64_t ahead;            /* the prefetch distance, in lines of any head */
    int64_t far_ahead;        /* if not 0, the distance in lines at which a page is first touched */
    bool interleaved;         /* all heads of a key are prefetched before the next key */
    bool dots;
    bool adds; /* to what `to` holds */
};

INLINE struct step step_of(const struct product *all, int64_t first, int64_t head, bool dots) {
    return (struct step){.to = all->to + head * all->rows * all->to_pitch + (dots ? first : 0),
                         .a = all->a + head * all->rows * all->a_pitch + (dots ? 0 : first),
                         .to_pitch = all->to_pitch,
                         .a_pitch = all->a_pitch,
                         .lines = all->b.at + first,
                         .offset = head * all->head_step,
                         .count = least_of(RUN, all->b.count - first),
                         .length = all->b.length,
                         .adds = all->adds || (!dots && first)};
}

/* Lists a step's share of RUN lines of all heads, by key and then by head. */
INLINE void list_by_key(const char **to, const char *const *lines, int64_t share,
                        const struct product *all) {
    int64_t head = (int32_t)(share * RUN) % (int32_t)all->heads;
    lines += (int32_t)(share * RUN) / (int32_t)all->heads;
    for (int i = 0; i < RUN; i++) {
        to[i] = (char *)((uintptr_t)*lines + (uintptr_t)(head * all->head_step));
        if (++head == all->heads) {
            head = 0;
            lines++;
        }
    }
}

/* A place in the order of steps. */
struct cursor {
    int64_t start, head, within; /* `start` is the first line of the heads' turns */
};

INLINE void advance(struct cursor *at, const struct product *all) {
    at->within += RUN;
    if (at->within < all->turn && at->start + at->within < all->b.count)
        return;
    if (++at->head == all->heads) {
        at->head = 0;
        at->start += at->within;
    }
    at->within = 0;
}

/* Those of the head's next step. The scores of several heads do not fit in L1. */
INLINE void prefetch_scores(const real *now, int64_t pitch, int64_t rows) {
    for (int64_t row = 0; row < rows; row++)
        prefetch_to_l1(now + row * pitch, RUN * sizeof(real));
}

INLINE void multiply_typed(const struct product all, opdock_type type, bool dots) {
    const char *in_order[RUN];
    struct cursor later = {0};
    for (int64_t i = RUN; i <= all.ahead; i += RUN)
        advance(&later, &all);
    for (struct cursor at = {0}; at.start < all.b.count;
         advance(&at, &all), advance(&later, &all)) {
        struct step step = step_of(&all, at.start + at.within, at.head, dots);
        step.later =
            all.b.at + least_of(later.start + later.within + all.ahead % RUN, all.listed - RUN);
        step.later_offset = later.head * all.head_step;
        if (all.interleaved) {
            list_by_key(in_order, step.later, later.head, &all);
            step.later = in_order;
            step.later_offset = 0;
        }
        if (all.far_ahead && !at.within && at.start + all.far_ahead < all.listed)
            EACH (i, TOUCHED_LINES)
                prefetch_to_l1(all.b.at[at.start + all.far_ahead], step.offset + i * LINE_BYTES);
        if (all.heads > 1)
            prefetch_scores(dots ? step.to : step.a, dots ? all.to_pitch : all.a_pitch, all.rows);
        multiply_rows(step, type, dots, all.rows);
    }
}

/* Each dtype has its own functions, so that the compiler allocates registers for few loops. */
#define DEFINE_PRODUCTS(name, type)                                                                \
    __attribute__((noinline)) static void dots_##name(const struct product *all) {                 \
        multiply_typed(*all, type, true);                                                          \
    }                                                                                              \
    __attribute__((noinline)) static void axpy_##name(const struct product *all) {                 \
        multiply_typed(*all, type, false);                                                         \
    }
DEFINE_PRODUCTS(real, REAL_TYPE)
#if REAL_BITS == 32
DEFINE_PRODUCTS(f16, OPDOCK_F16)
DEFINE_PRODUCTS(bf16, OPDOCK_BF16)
DEFINE_PRODUCTS(e4m3, OPDOCK_F8E4M3)
DEFINE_PRODUCTS(e5m2, OPDOCK_F8E5M2)
#endif

/* Takes lines that cannot be read in place through `stage`, which has room for RUN of them. */
static void multiply_staged(const struct product *all, real *stage) {
    const int64_t pitch = round_up(all->b.length, LANES);
    const char *given[RUN];
    const char *staged[RUN];
    list_lines(staged, (uintptr_t)stage, pitch * REAL_BYTES, RUN);
    for (int64_t first = 0; first < all->b.count; first += RUN) {
        for (int64_t head = 0; head < all->heads; head++) {
            const struct step step = step_of(all, first, head, all->dots);
            for (int64_t i = 0; i < step.count; i++)
                given[i] = step.lines[i] + step.offset;
            read_lines(stage, pitch,
                       &(struct lines){given, step.count, step.length, all->b.step, all->b.type});
            (all->dots ? dots_real : axpy_real)(
                &(struct product){step.to,
                                  step.a,
                                  step.to_pitch,
                                  step.a_pitch,
                                  all->rows,
                                  {staged, step.count, step.length, REAL_BYTES, REAL_TYPE},
                                  .heads = 1,
                                  .listed = RUN,
                                  .adds = step.adds});
        }
    }
}

static void multiply(const struct product *all, real *stage) {
    static void (*const products[OPDOCK_TYPE_END][2])(const struct product *) = {
#if REAL_BITS == 32
        [OPDOCK_F16] = {axpy_f16, dots_f16},
        [OPDOCK_BF16] = {axpy_bf16, dots_bf16},
        [OPDOCK_F8E4M3] = {axpy_e4m3, dots_e4m3},
        [OPDOCK_F8E5M2] = {axpy_e5m2, dots_e5m2},
#endif
        [REAL_TYPE] = {axpy_real, dots_real}
    };
    if (products[all->b.type][all->dots] && is_contiguous(all->b))
        products[all->b.type][all->dots](all);
    else
        multiply_staged(all, stage);
}
