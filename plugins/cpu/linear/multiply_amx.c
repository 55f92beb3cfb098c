/* The product of a decoded block by AMX.
 *
 * A tile register is a square of 16 x 16 words. x is the left operand and the decoded block the
 * right, and both are already laid out as AMX needs them. Registers 0 to 3 hold 2 x 2 squares of
 * sums, 4 and 5 hold x, and 6 and 7 the weights. x and the sums have room for whole squares of
 * tokens, and what lands in the spare rows is never read.
 *
 * Sums of bytes leave the registers after each chunk, to be scaled by AVX-512. */
#include "scale_chunk.h"
#include "simd/amx.h"

#include TILES_HEADER

enum { SQUARE = 16, SIDE = 2 * SQUARE, WEIGHTS_PITCH = 4 * STRIP };

static void begin(void) {
    tile_configure(&square_tiles);
}

static void end(void) {
    tile_release();
}

/* GCC does not know which memory the intrinsics read and write. */
INLINE void compiler_barrier(const void *touched) {
    __asm__ volatile("" : : "r"(touched) : "memory");
}

#define EACH_SUM(DO)                                                                               \
    do {                                                                                           \
        DO(0, 4, 6, sums);                                                                         \
        DO(1, 4, 7, sums + SQUARE);                                                                \
        if (tall) {                                                                                \
            DO(2, 5, 6, sums + SQUARE * pitch);                                                    \
            DO(3, 5, 7, sums + SQUARE * pitch + SQUARE);                                           \
        }                                                                                          \
    } while (0)
#define ZERO(sum, left, right, at) tile_zero(sum)
#define LOAD(sum, left, right, at) tile_load(sum, at, 4 * pitch)
#define STORE(sum, left, right, at) tile_store(sum, at, 4 * pitch)
#define ADD_PAIRS(sum, left, right, at) tile_add_pairs(sum, left, right)
#define ADD_BYTES(sum, left, right, at) tile_add_bytes(sum, left, right)

/* Loads a square's depth from `word` on, for the squares at `token` and `row`. */
INLINE void load_operands(struct multiplication *work, enum operand operand, int64_t token,
                          int64_t row, int64_t word, bool tall) {
    const int64_t x_pitch = x_pitch_of(operand);
    const char *x = work->x + token * x_pitch + 4 * word;
    const uint32_t *weights = work->weights->words + word * STRIP + row;
    tile_load(4, x, x_pitch);
    tile_load(6, weights, WEIGHTS_PITCH);
    tile_load(7, weights + SQUARE, WEIGHTS_PITCH);
    if (tall)
        tile_load(5, x + SQUARE * x_pitch, x_pitch);
    prefetch_tick(&work->ahead);
}

static void spread_over_squares(struct multiplication *work) {
    spread_prefetches(&work->ahead, divide_up(work->sums.tokens, SIDE) * (STRIP / SIDE) *
                                        divide_up(work->words, SQUARE));
}

static void multiply_pair_tiles(struct multiplication *work) {
    const int64_t pitch = work->sums.pitch;
    spread_over_squares(work);
    compiler_barrier(work);
    for (int64_t token = 0; token < work->sums.tokens; token += SIDE) {
        const bool tall = work->sums.tokens - token > SQUARE;
        for (int64_t row = 0; row < STRIP; row += SIDE) {
            float *sums = work->sums.at + token * pitch + row;
            EACH_SUM(LOAD);
            for (int64_t word = 0; word < work->words; word += SQUARE) {
                load_operands(work, PAIRS, token, row, word, tall);
                EACH_SUM(ADD_PAIRS);
            }
            EACH_SUM(STORE);
        }
    }
    compiler_barrier(work);
}

static void add_chunk(const struct multiplication *work, const int32_t *products, int64_t first,
                      int64_t row, int64_t chunk) {
    const bool has_offset = work->product->has_offset;
    const float *scales = work->weights->factors.scales + chunk * STRIP + row;
    const float *offsets =
        has_offset ? work->weights->factors.offsets + chunk * STRIP + row : scales;
    for (int64_t token = first; token < least_of(first + SIDE, work->sums.tokens); token++) {
        const struct x_chunk x = ((const struct x_bytes *)work->x)[token].chunks[chunk];
        float *sums = work->sums.at + token * work->sums.pitch + row;
        for (int64_t i = 0; i < SIDE; i += LANES)
            store_f32(sums + i,
                      add_scaled(load_f32(sums + i),
                                 (vi32)load_vec(products + (token - first) * SIDE + i) + x.start,
                                 load_f32(scales + i), load_f32(offsets + i), has_offset, x));
    }
}

/* A chunk must be whole squares deep. Past the last word, x is zeros. */
static void multiply_byte_tiles(struct multiplication *work) {
    const int64_t chunk_words = work->product->chunk / 4;
    const int64_t pitch = SIDE;
    alignas(VEC_BYTES) int32_t sums[SIDE * SIDE];
    spread_over_squares(work);
    for (int64_t token = 0; token < work->sums.tokens; token += SIDE) {
        const bool tall = work->sums.tokens - token > SQUARE;
        for (int64_t row = 0; row < STRIP; row += SIDE) {
            for (int64_t chunk = 0, word = 0; word < work->words; chunk++) {
                compiler_barrier(sums);
                EACH_SUM(ZERO);
                for (; word < least_of((chunk + 1) * chunk_words, work->words); word += SQUARE) {
                    load_operands(work, BYTES, token, row, word, tall);
                    EACH_SUM(ADD_BYTES);
                }
                EACH_SUM(STORE);
                compiler_barrier(sums);
                add_chunk(work, sums, token, row, chunk);
            }
        }
    }
}

static void repeat(bool bytes, int64_t operations) {
    const int64_t each = (int64_t)2 * SIDE * SIDE * SQUARE * (bytes ? 4 : 2);
    const bool tall = true;
    begin();
    for (int64_t left = operations / each; left > 0; left--) {
        if (bytes)
            EACH_SUM(ADD_BYTES);
        else
            EACH_SUM(ADD_PAIRS);
    }
    end();
}

const struct tile_kernels linear_amx = {TILE_FEATURES,       tiles_permitted,     begin, end,
                                        multiply_pair_tiles, multiply_byte_tiles, repeat};
