/* Stands in for plugins/cpu/linear/tiles.h: AMX's instructions in C, for a processor that lacks
 * them. It aborts where the processor would fault, and where a kernel uses a register that it has
 * not written. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

enum { TILE_FEATURES = 0, TILE_REGISTERS = 8, TILE_ROWS = 16, TILE_WORDS = 16 };

union tile_word {
    float real;
    int32_t integer;
    uint16_t halves[2];
    int8_t signed_bytes[4];
    uint8_t bytes[4];
};

static _Thread_local struct tile_state {
    bool written[TILE_REGISTERS];
    union tile_word registers[TILE_REGISTERS][TILE_ROWS][TILE_WORDS];
} * tile_state;

static void require(bool holds) {
    if (!holds)
        abort();
}

/* The variable plays Linux's refusal. */
static bool tiles_permitted(void) {
    return !getenv("REFUSE_AMX");
}

/* It takes only palette 1, with every register whole. */
static void tile_configure(const void *shapes) {
    uint8_t whole[64] = {1};
    for (int i = 0; i < TILE_REGISTERS; i++) {
        whole[16 + 2 * i] = 4 * TILE_WORDS;
        whole[48 + i] = TILE_ROWS;
    }
    require(tiles_permitted() && !tile_state && memcmp(shapes, whole, sizeof whole) == 0);
    tile_state = calloc(1, sizeof *tile_state);
}

static void tile_release(void) {
    free(tile_state);
    tile_state = NULL;
}

static union tile_word *tile_row(int tile, int64_t row) {
    require(tile_state && tile_state->written[tile]);
    return tile_state->registers[tile][row];
}

static void tile_load(int tile, const void *from, int64_t stride) {
    require(tile_state != NULL);
    tile_state->written[tile] = true;
    for (int64_t row = 0; row < TILE_ROWS; row++)
        memcpy(tile_row(tile, row), (const char *)from + row * stride, sizeof(int32_t[TILE_WORDS]));
}

static void tile_store(int tile, void *to, int64_t stride) {
    for (int64_t row = 0; row < TILE_ROWS; row++)
        memcpy((char *)to + row * stride, tile_row(tile, row), sizeof(int32_t[TILE_WORDS]));
}

static void tile_zero(int tile) {
    static const int32_t zeros[TILE_WORDS];
    tile_load(tile, zeros, 0);
}

static float flushed(float value) {
    return fabsf(value) < FLT_MIN ? 0 : value;
}

static float widened(uint16_t half) {
    return flushed((union tile_word){.halves = {0, half}}.real);
}

static void tile_add_pairs(int sums, int left, int right) {
    for (int row = 0; row < TILE_ROWS; row++) {
        union tile_word *to = tile_row(sums, row);
        for (int half = 0; half < 2 * TILE_WORDS; half++) {
            const float factor = widened(tile_row(left, row)[half / 2].halves[half % 2]);
            const union tile_word *line = tile_row(right, half / 2);
            for (int i = 0; i < TILE_WORDS; i++)
                to[i].real =
                    flushed(flushed(to[i].real) + factor * widened(line[i].halves[half % 2]));
        }
    }
}

static inline void tile_add_bytes(int sums, int left, int right) {
    for (int row = 0; row < TILE_ROWS; row++) {
        union tile_word *to = tile_row(sums, row);
        for (int word = 0; word < TILE_WORDS; word++) {
            const union tile_word factors = tile_row(left, row)[word];
            const union tile_word *line = tile_row(right, word);
            for (int i = 0; i < TILE_WORDS; i++)
                for (int byte = 0; byte < 4; byte++)
                    to[i].integer += factors.signed_bytes[byte] * line[i].bytes[byte];
        }
    }
}
