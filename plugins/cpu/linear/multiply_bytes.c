/* The product of a decoded block of bytes. The integer sums of a strip and a few tokens fill the
 * registers. A call takes a run of MAX_CHUNK columns, which is half a block. */
#include "bytes.h"
#include "scale_chunk.h"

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

/* Without VNNI, products of few bits are summed in 16 bits for as many quads as cannot overflow,
 * which nearly halves the multiplications. Returns 0 where that does not pay. */
INLINE int64_t narrow_quads(int64_t bits, int64_t chunk) {
    return bits > 5 ? 0 : least_of(INT16_MAX / (2 * INT8_MAX << bits), chunk / 4);
}

INLINE void multiply_narrow(const uint32_t *weights, const struct x_bytes *x, int64_t word,
                            int64_t tokens, int64_t quads, vi32 (*products)[STRIP_VECTORS]) {
    vu16 sums[BYTE_TOKENS][STRIP_VECTORS] = {0};
    weights += word * STRIP;
    EACH (quad, quads) {
        vec loaded[STRIP_VECTORS];
        EACH (vector, STRIP_VECTORS)
            loaded[vector] = load_vec(weights + quad * STRIP + vector * LANES);
        EACH (token, tokens) {
            const vec four = splat_word(x[token].values + 4 * word + 4 * quad);
            EACH (vector, STRIP_VECTORS) {
                sums[token][vector] += pair_products(loaded[vector], four);
                __asm__("" : "+v"(sums[token][vector])); /* as in add_dot */
            }
        }
    }
    EACH (token, tokens)
        EACH (vector, STRIP_VECTORS)
            products[token][vector] += widen_pairs(sums[token][vector]);
}

INLINE void add_chunk(vi32 (*products)[STRIP_VECTORS], const struct factors *factors,
                      const struct x_bytes *x, int64_t chunk, bool has_offset, struct sums to) {
    EACH (vector, STRIP_VECTORS) {
        const vf32 scale = load_f32(factors->scales + chunk * STRIP + vector * LANES);
        const vf32 offset = load_f32(factors->offsets + chunk * STRIP + vector * LANES);
        EACH (token, to.tokens) {
            vf32 *at = (vf32 *)(to.at + token * to.pitch) + vector;
            *at = add_scaled(*at, products[token][vector], scale, offset, has_offset,
                             x[token].chunks[chunk]);
        }
    }
}

INLINE void add_starts(vi32 (*products)[STRIP_VECTORS], const struct x_bytes *x, int64_t tokens,
                       int64_t chunk) {
    EACH (token, tokens) {
        const vi32 start = start_of(&x[token], chunk);
        EACH (vector, STRIP_VECTORS)
            products[token][vector] += start;
    }
}

/* Whether the sums in f32 stay in registers too, from one chunk to the next. */
INLINE bool holds_sums(int64_t chunk) {
    return VEC_BYTES == 64 && chunk < MAX_CHUNK;
}

INLINE int64_t most_tokens(int64_t chunk) {
    return holds_sums(chunk) ? 3 : BYTE_TOKENS;
}

/* The compile-time constants of a kernel. */
struct loop {
    int64_t tokens, chunk, bits;
};

/* Adds the products of `chunks` chunks from the `first`th on. */
INLINE void multiply_run(struct loop loop, const struct decoded *weights, const struct x_bytes *x,
                         struct sums sums, int64_t first, int64_t chunks, bool has_offset) {
    const int64_t tokens = loop.tokens;
    const int64_t narrow = narrow_quads(loop.bits, loop.chunk);
    vf32 held[BYTE_TOKENS][STRIP_VECTORS] = {0};
    const struct sums to =
        holds_sums(loop.chunk) ? (struct sums){(float *)held, STRIP, tokens} : sums;
    /* A block's first run prefetches the sums, and the second the next tokens. */
    if (!first)
        prefetch_sums(sums.at, sums.pitch, tokens);
    else
        EACH (line, tokens * (int64_t)sizeof *x / LINE_BYTES)
            prefetch_to_l1(x + tokens, line * LINE_BYTES);
    int64_t chunk = first;
#pragma GCC unroll 1
    do {
        vi32 products[BYTE_TOKENS][STRIP_VECTORS] = {0};
        if (!narrow)
            add_starts(products, x, tokens, chunk);
        const int64_t first_word = chunk * (loop.chunk / 4);
#pragma GCC unroll 1
        for (int64_t word = 0; word < loop.chunk / 4; word += narrow ? narrow : SLICE_QUADS) {
            if (narrow)
                multiply_narrow(weights->words, x, first_word + word, tokens, narrow, products);
            else
                multiply_slice(weights->words, x, first_word + word, tokens, loop.bits == 8,
                               products);
        }
        if (narrow) /* whose sums leave no registers for these */
            add_starts(products, x, tokens, chunk);
        add_chunk(products, &weights->factors, x, chunk, has_offset, to);
    } while (loop.chunk < MAX_CHUNK && ++chunk < first + chunks);
    if (!holds_sums(loop.chunk))
        return;
    EACH (token, tokens)
        EACH (vector, STRIP_VECTORS)
            ((vf32 *)(sums.at + token * sums.pitch))[vector] += held[token][vector];
}

typedef void run_kernel(const struct decoded *weights, const struct x_bytes *x, float *sums,
                        int64_t pitch, int64_t first, int64_t chunks, bool has_offset);

/* With VNNI, the kernel of 6 bits serves every width. */
enum { LEAST_BITS = 4, VNNI_BITS = 6 };

/* Each is a function of its own, since GCC spills sums once the loops around it are inlined. */
#define KERNEL(tokens, chunk, bits)                                                                \
    static void run_##tokens##_##chunk##_##bits(                                                   \
        const struct decoded *weights, const struct x_bytes *x, float *sums, int64_t pitch,        \
        int64_t first, int64_t chunks, bool has_offset) {                                          \
        const struct loop loop = {tokens, chunk, bits};                                            \
        const struct sums to = {sums, pitch, tokens};                                              \
        if (tokens > most_tokens(chunk) || (TAKES_UNSIGNED && bits != VNNI_BITS))                  \
            return;                                                                                \
        if (has_offset)                                                                            \
            multiply_run(loop, weights, x, to, first, chunks, true);                               \
        else                                                                                       \
            multiply_run(loop, weights, x, to, first, chunks, false);                              \
    }
#define ENTRY(tokens, chunk, bits)                                                                 \
    [(bits)-LEAST_BITS][(chunk) / MIN_CHUNK][(tokens)-1] = run_##tokens##_##chunk##_##bits,
/* clang-format off */
#define EACH_TOKENS(F, ...)                                                                        \
    F(1, __VA_ARGS__) F(2, __VA_ARGS__) F(3, __VA_ARGS__)                                          \
    F(4, __VA_ARGS__) F(5, __VA_ARGS__) F(6, __VA_ARGS__)
#define EACH_CHUNK(F, bits)                                                                        \
    EACH_TOKENS(F, 16, bits) EACH_TOKENS(F, 32, bits)                                              \
    EACH_TOKENS(F, 64, bits) EACH_TOKENS(F, 128, bits)
#define EACH_BITS(F) EACH_CHUNK(F, 4) EACH_CHUNK(F, 5) EACH_CHUNK(F, 6) EACH_CHUNK(F, 8)
/* clang-format on */

EACH_BITS(KERNEL)

void FOR_DOT(multiply_bytes)(struct multiplication *work) {
    static run_kernel *const kernels[8 - LEAST_BITS + 1][MAX_CHUNK / MIN_CHUNK + 1][6] = {
        EACH_BITS(ENTRY)};
    const struct product *product = work->product;
    const int64_t bits = TAKES_UNSIGNED ? VNNI_BITS : product->layout.weight.encoding.bits;
    run_kernel *const *by_tokens = kernels[bits - LEAST_BITS][product->chunk / MIN_CHUNK];
    const int64_t chunks = chunks_in(product, 4 * work->words);
    const int64_t step = chunks_in(product, MAX_CHUNK);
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
