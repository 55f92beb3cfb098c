/* A few tokens times a packed weight, in f32 or in pairs of bf16. */
#include "pairs.h"
#include "stream.h"

/* A lone token's sums run as several chains, to hide the latency of an FMA. */
INLINE void add_chunk(struct storage storage, const struct product *product,
                      const struct chunk *chunk, struct token_group tokens) {
    vf32 chains[STREAM_TOKENS][STREAM_VECTORS] = {0};
    const int64_t each = STREAM_TOKENS / tokens.count;
    for (int64_t slice = chunk->first_slice; slice < chunk->end_slice; slice++) {
        const char *x = tokens.x + 4 * (chunk->block * BLOCK + slice * SLICE);
        struct affine affines[STREAM_VECTORS];
        vec quads[STREAM_VECTORS][SLICE_QUADS];
        EACH (vector, STREAM_VECTORS) {
            affines[vector] = without_bias(
                product, storage, (struct affine){chunk->scales[vector], chunk->offsets[vector]});
            prefetch_slice(storage, chunk, vector, slice);
            if (storage.type == OPDOCK_U8)
                load_quads(storage, chunk->values[vector], slice, quads[vector]);
        }
        EACH (column, SLICE) {
            vf32 of_x[STREAM_TOKENS] = {0};
            EACH (token, tokens.count)
                of_x[token] = (vf32)splat_word(x + token * tokens.stride + 4 * column);
            EACH (vector, STREAM_VECTORS) {
                const vf32 weights = load_column(storage, chunk->values[vector], quads[vector],
                                                 slice, column, affines[vector]);
                EACH (token, tokens.count) {
                    vf32 *chain = &chains[token * each + column % each][vector];
                    *chain = add_words(FLOATS, *chain, weights, of_x[token]);
                }
            }
        }
    }
    EACH (chain, STREAM_TOKENS)
        EACH (vector, STREAM_VECTORS)
            tokens.sums[chain / each][vector] += chains[chain][vector];
}

/* ---- A weight that is stored as the operand. Its panel is a line for each word of x. ---- */

enum { WORD_TOKENS = VEC_BYTES == 64 ? 2 * STREAM_TOKENS : STREAM_TOKENS };

/* A few tokens' sums run as two chains each. */
INLINE void add_lines(enum operand operand, const char *const *panels, int64_t first, int64_t end,
                      struct token_group tokens) {
    const int64_t count = tokens.count;
    const int64_t each = count < STREAM_TOKENS ? 2 : 1;
    vf32 chains[WORD_TOKENS][STREAM_VECTORS] = {0};
    for (int64_t word = first; word < end; word += each) {
        EACH (chain, each) {
            vf32 weights[STREAM_VECTORS];
            EACH (vector, STREAM_VECTORS) {
                const char *line = panels[vector / PANEL_VECTORS] + (word + chain) * LINE_BYTES;
                if (count * PANEL_VECTORS > 1 && vector % PANEL_VECTORS == 0)
                    prefetch_stream(line, PARTS);
                weights[vector] = (vf32)load_vec(line + vector % PANEL_VECTORS * VEC_BYTES);
            }
            EACH (token, count) {
                const vf32 of_x =
                    (vf32)splat_word(tokens.x + token * tokens.stride + 4 * (word + chain));
                vf32 *own = chains[token * each + chain];
                EACH (vector, STREAM_VECTORS)
                    own[vector] = add_words(operand, own[vector], weights[vector], of_x);
            }
        }
    }
    EACH (chain, count * each)
        EACH (vector, STREAM_VECTORS)
            tokens.sums[chain / each][vector] += chains[chain][vector];
}

/* Adds up a long row in runs, since one chain's rounding error would grow with its length. */
INLINE void sum_words(enum operand operand, int64_t count, const struct product *product,
                      const char *const *panels, int64_t first_token, struct sums to) {
    const int64_t words = product->layout.panel_bytes / LINE_BYTES;
    vf32 sums[WORD_TOKENS][STREAM_VECTORS] = {0};
    const struct token_group tokens = {count, product->x + first_token * product->token_stride,
                                       product->token_stride, sums};
    for (int64_t first = 0; first < words; first += BLOCK)
        add_lines(operand, panels, first, least_of(first + BLOCK, words), tokens);
    store_sums(tokens, to.at + first_token * to.pitch, to.pitch);
}

INLINE void stream_words(enum operand operand, struct rows rows, struct sums to) {
    const struct product *product = rows.product;
    for (int64_t row = 0; row < rows.count; row += PANEL, to.at += PANEL) {
        const char *panels[PARTS];
        EACH (part, PARTS)
            panels[part] = panel_of(product, row_in_part(product, rows.first + row, part));
        for (int64_t token = 0; token < to.tokens; token += WORD_TOKENS) {
            const int64_t left = to.tokens - token;
#define CASE(count)                                                                                \
    if (count <= WORD_TOKENS && left > count / 2 && (left <= count || count == WORD_TOKENS))       \
        sum_words(operand, count, product, panels, token, to);
            CASE(1) CASE(2) CASE(4) CASE(8)
        }
    }
}

void FOR_ISA(stream_floats)(struct rows rows, struct sums sums) {
    const struct product *product = rows.product;
    if (HAS_PAIRS && product->operand == PAIRS)
        stream_words(PAIRS, rows, sums);
    else if (is_stored_as(&product->layout, FLOATS))
        stream_words(FLOATS, rows, sums);
    else
        WITH_STORAGE(&product->layout, stream_as, rows, sums)
}
