/* The product of a decoded block of bytes. The integer sums of a strip and a few tokens fill the
 * registers. The chunks of a group of x are scaled by the weight's factors alone, and their total
 * by the scale of x. */
#include "bytes.h"

/* The sums in f32 of a strip and a group of tokens, which x's scales have yet to multiply. */
typedef vf32 totals[BYTE_TOKENS][STRIP_VECTORS];

INLINE void multiply_slice(const uint32_t *weights, const struct x_bytes *x, int64_t word,
                           int64_t tokens, bool is_signed, vi32 (*products)[STRIP_VECTORS]) {
    weights += word * STRIP;
    EACH (quad, SLICE_QUADS) {
        vec loaded[STRIP_VECTORS];
        EACH (vector, STRIP_VECTORS)
            loaded[vector] = load_vec(weights + quad * STRIP + vector * LANES);
        EACH (token, tokens) {
            const vec four = splat_word(x[token].values + 4 * word + 4 * quad);
            EACH (vector, STRIP_VECTORS)
                products[token][vector] =
                    add_dot(products[token][vector], loaded[vector], four, is_signed);
        }
    }
}

INLINE void add_offsets(const struct factors *factors, const struct x_bytes *x, int64_t tokens,
                        int64_t chunk, totals to) {
    EACH (vector, STRIP_VECTORS) {
        const vf32 offset = load_f32(factors->offsets + chunk * STRIP + vector * LANES);
        EACH (token, tokens)
            to[token][vector] =
                vec_fma_f32(offset, splat(x[token].chunks[chunk].sum), to[token][vector]);
    }
}

/* The compile-time constants of a kernel. */
struct loop {
    int64_t tokens, chunk;
    bool is_signed;
};

/* Adds the products of `chunks` chunks from the `first`th on, which share the scales of x. */
INLINE void multiply_group(struct loop loop, const struct decoded *weights, const struct x_bytes *x,
                           struct sums sums, int64_t first, int64_t chunks, bool has_offset) {
    const int64_t tokens = loop.tokens;
    totals unscaled = {0};
    /* A block has two groups. The first prefetches the sums, and the second the next tokens. */
    if (!first)
        prefetch_sums(sums.at, sums.pitch, tokens);
    else
        EACH (line, tokens * (int64_t)sizeof *x / LINE_BYTES)
            prefetch_to_l1(x + tokens, line * LINE_BYTES);
    int64_t chunk = first;
#pragma GCC unroll 1
    do {
        vi32 products[BYTE_TOKENS][STRIP_VECTORS];
        EACH (token, tokens) {
            const vi32 start = start_of(&x[token], chunk);
            EACH (vector, STRIP_VECTORS)
                products[token][vector] = start;
        }
        const int64_t first_word = chunk * (loop.chunk / 4);
#pragma GCC unroll 1
        for (int64_t word = 0; word < loop.chunk / 4; word += SLICE_QUADS)
            multiply_slice(weights->words, x, first_word + word, tokens, loop.is_signed, products);
        EACH (vector, STRIP_VECTORS) {
            const vf32 scale = load_f32(weights->factors.scales + chunk * STRIP + vector * LANES);
            EACH (token, tokens)
                unscaled[token][vector] =
                    vec_fma_f32(__builtin_convertvector(products[token][vector], vf32), scale,
                                unscaled[token][vector]);
        }
        if (has_offset)
            add_offsets(&weights->factors, x, tokens, chunk, unscaled);
    } while (loop.chunk < X_GROUP && ++chunk < first + chunks);
    EACH (token, tokens) {
        const vf32 scale = splat(x[token].chunks[first].scale);
        vf32 *at = (vf32 *)(sums.at + token * sums.pitch);
        EACH (vector, STRIP_VECTORS)
            at[vector] = vec_fma_f32(unscaled[token][vector], scale, at[vector]);
    }
}

typedef void group_kernel(const struct decoded *weights, const struct x_bytes *x, float *sums,
                          int64_t pitch, int64_t first, int64_t chunks, bool has_offset);

/* Each is a function of its own, since GCC spills sums once the loops around it are inlined. */
#define KERNEL(tokens, chunk, sign)                                                                \
    static void group_##tokens##_##chunk##_##sign(                                                 \
        const struct decoded *weights, const struct x_bytes *x, float *sums, int64_t pitch,        \
        int64_t first, int64_t chunks, bool has_offset) {                                          \
        if (tokens <= most_tokens(chunk) && (!sign || !TAKES_UNSIGNED))                            \
            multiply_group((struct loop){tokens, chunk, sign}, weights, x,                         \
                           (struct sums){sums, pitch, tokens}, first, chunks, has_offset);         \
    }
#define ENTRY(tokens, chunk, sign)                                                                 \
    [sign][(chunk) / MIN_CHUNK][(tokens)-1] = group_##tokens##_##chunk##_##sign,
/* clang-format off */
#define EACH_TOKENS(F, ...)                                                                        \
    F(1, __VA_ARGS__) F(2, __VA_ARGS__) F(3, __VA_ARGS__)                                          \
    F(4, __VA_ARGS__) F(5, __VA_ARGS__) F(6, __VA_ARGS__)
#define EACH_CHUNK(F, sign)                                                                        \
    EACH_TOKENS(F, 16, sign) EACH_TOKENS(F, 32, sign)                                              \
    EACH_TOKENS(F, 64, sign) EACH_TOKENS(F, 128, sign)
/* clang-format on */

/* Short chunks keep their sums in f32 in registers too. */
INLINE int64_t most_tokens(int64_t chunk) {
    return VEC_BYTES == 64 && chunk < X_GROUP ? 3 : BYTE_TOKENS;
}

EACH_CHUNK(KERNEL, 0)
EACH_CHUNK(KERNEL, 1)

void FOR_DOT(multiply_bytes)(struct multiplication *work) {
    static group_kernel *const kernels[2][MAX_CHUNK / MIN_CHUNK + 1][6] = {
        EACH_CHUNK(ENTRY, 0) EACH_CHUNK(ENTRY, 1)};
    const struct product *product = work->product;
    group_kernel *const *by_tokens = kernels[product->signed_bytes][product->chunk / MIN_CHUNK];
    const int64_t chunks = chunks_in(product, 4 * work->words);
    const int64_t step = chunks_in(product, X_GROUP);
    const int64_t most = most_tokens(product->chunk);
    const int64_t pitch = work->sums.pitch;
    struct prefetcher ahead = work->ahead;
    spread_prefetches(&ahead, divide_up(work->sums.tokens, most) * divide_up(chunks, step));
    for (int64_t first = 0, tokens = 0; first < work->sums.tokens; first += tokens) {
        const struct x_bytes *x = (const struct x_bytes *)work->x + first;
        float *sums = work->sums.at + first * pitch;
        tokens = next_group(work->sums.tokens - first, most);
        for (int64_t chunk = 0; chunk < chunks; chunk += step) {
            prefetch_tick(&ahead);
            by_tokens[tokens - 1](work->weights, x, sums, pitch, chunk,
                                  least_of(step, chunks - chunk), product->has_offset);
        }
    }
}

const struct byte_kernels FOR_DOT(bytes) = {TAKES_UNSIGNED, FOR_DOT(stream_bytes),
                                            FOR_DOT(multiply_bytes)};
