/* linear on the cpu: the plan of a call, and the kernels that each instruction set has.
 *
 * A call has two steps. First each row of x is normalised and converted to the kernels' operand
 * (prepare.c). Then tasks take tiles of the output (run.c), compute their sums in f32 by one of
 * three methods, and apply the bias, the activation, the gate and the residual (finish.c):
 *
 *   dots     a few tokens and a tensor: dot products along its rows (dots.c)
 *   stream   a few tokens and a packed weight: panels are decoded in registers (stream.h)
 *   blocks   all else: a block of weights is decoded to L1 (decode.c, transpose.c), and there
 *            multiplied by every token of the tile while the next is prefetched
 *            (multiply.c, multiply_bytes.c, multiply_amx.c)
 *
 * One task computes each sum, in an order that no tile's size changes. So the bits do not depend on
 * the number of threads. */
#ifndef OPDOCK_CPU_LINEAR_KERNELS_H
#define OPDOCK_CPU_LINEAR_KERNELS_H

#include "prefetcher.h"
#include "weights/format.h"

/* What a word of 32 bits holds when it is multiplied: an f32, two bf16, or four bytes. */
enum operand { FLOATS, PAIRS, BYTES };
enum method { DOTS, STREAM, BLOCKS };

/* The methods of few tokens take so many at once, and pad more than two tokens to a multiple. */
enum { FEW_TOKENS = 4 };

enum {
    MAX_STRIP = 64,  /* rows of a decoded block, in any instruction set */
    MAX_WORDS = 128, /* in a row of a decoded block */
    MIN_CHUNK = 16,  /* a chunk is the columns over which no scale changes */
    MAX_CHUNK = 128,
    MIN_X_GROUP = 32, /* where x is rounded to bytes, a chunk or else so many share a scale */
    MAX_CHUNKS = BLOCK / MIN_CHUNK
};

enum { MAX_TILE_COLUMNS = 256 };

/* Memory is read fastest as a few long streams that lie far apart. So the methods of few tokens cut
 * the rows into parts, and a tile has some rows of each. Their sums are [token][part][row]. */
enum { PARTS = 2, PART_PITCH = MAX_TILE_COLUMNS + 2 * PANEL };

/* A block of one token's x, rounded to bytes. */
struct x_bytes {
    int8_t values[BLOCK];
    struct x_chunk {
        float scale, sum; /* the sum is that of the bytes */
        int32_t start;    /* the sum times minus the bias that the weight's bytes have */
    } chunks[MAX_CHUNKS];
};

/* A block's columns, and its size for one token of x. */
static inline int64_t step_of(enum operand operand) {
    return operand == FLOATS ? MAX_WORDS : BLOCK;
}

static inline int64_t x_pitch_of(enum operand operand) {
    return operand == BYTES ? (int64_t)sizeof(struct x_bytes) : (int64_t)4 * MAX_WORDS;
}

/* The scales and offsets of a block of a strip of rows, as [chunk][row]. */
struct factors {
    _Alignas(LINE_BYTES) float scales[MAX_CHUNKS * MAX_STRIP];
    float offsets[MAX_CHUNKS * MAX_STRIP];
};

/* A block of a strip of rows, as [word][row]. */
struct decoded {
    _Alignas(LINE_BYTES) uint32_t words[MAX_WORDS * MAX_STRIP];
    struct factors factors;
    char stage[PANEL * MAX_WORDS * 4]; /* for rows that are converted before they are transposed */
};

static inline bool is_column_major(const opdock_arg *weight) {
    return weight->strides[0] == 1 && weight->strides[1] != 1;
}

/* Whether a weight's values are the operand's, with no factors. */
static inline bool is_stored_as(const struct layout *layout, enum operand operand) {
    const opdock_encoding *encoding = &layout->weight.encoding;
    return encoding->value == (operand == PAIRS ? OPDOCK_BF16 : OPDOCK_F32) && !encoding->group;
}

struct product;

/* Some rows of a weight. Where it is packed, the first begins a panel. */
struct rows {
    const struct product *product;
    int64_t first, count;
};

/* Sums in f32, as [token][row]. */
struct sums {
    float *at;
    int64_t pitch, tokens;
};

/* Adds the product of a decoded block and the same columns of x to the sums. */
struct multiplication {
    const struct product *product;
    const struct decoded *weights;
    const char *x;
    struct sums sums;
    int64_t words;
    struct prefetcher ahead;
};

typedef void multiply_kernel(struct multiplication *work);
/* Decodes the columns from `first` on, which are `count` with their padding. */
typedef void decode_kernel(struct decoded *to, enum operand operand, struct rows rows,
                           int64_t first, int64_t count, struct prefetcher *ahead);
/* For the methods of few tokens: writes the whole sums of the rows, which are in the first part,
 * and of the same rows in the other parts. */
typedef void sums_kernel(struct rows rows, struct sums sums);

/* x times one weight. A call with `up` has two. */
struct product {
    const struct isa *isa;
    const opdock_arg *weight;
    struct layout layout; /* of a tensor, only its `weight` */
    enum method method;
    enum operand operand;
    int32_t chunk;
    bool has_offset;
    bool signed_bytes; /* the top bit of each byte of the weight is flipped before its product */
    bool four_streams; /* the processor reads so many faster than two */
    sums_kernel *few;
    decode_kernel *decode;
    multiply_kernel *multiply;
    int64_t lanes;
    int64_t part_rows; /* the distance between the parts, or 0 if there are none */
    int64_t strip;     /* the rows that `multiply` takes at once */
    /* The prepared x, and its strides in bytes. A token's blocks may be far apart. */
    char *x;
    int64_t block_stride, token_stride;
    /* For PAIRS, one for each token: a sum of less than this size may have lost subnormals. */
    float *floors;
};

/* A tile's sums, and where they go. */
struct finishing {
    const struct isa *isa;
    const opdock_linear_call *call;
    struct sums sums;
    const float *second; /* the sums that multiply the activation, or NULL */
    int64_t first_token, first_column, columns;
    const int64_t *places; /* with ids, each token's row of out; or else NULL */
};

struct byte_kernels {
    bool takes_unsigned; /* if not, products of 8 bits would saturate unless both are signed */
    sums_kernel *stream;
    multiply_kernel *multiply;
};

/* Those of AMX. */
struct tile_kernels {
    uint32_t features;
    bool (*permitted)(void);
    void (*begin)(void), (*end)(void); /* on each thread, around its products */
    multiply_kernel *multiply_pairs, *multiply_bytes;
    void (*repeat)(bool bytes, int64_t operations); /* a bare loop, for the arithmetic ceiling */
};

/* Converts a token's row, and pads it with zeros to whole blocks. */
typedef void prepare_kernel(const struct product *product, int64_t token, struct strided row);
/* Whether any of the first `count` sums of a token is smaller than that token's floor. */
typedef bool small_sums_kernel(struct sums sums, int64_t count, const float *floors);
typedef void finish_kernel(const struct finishing *tile);
/* Adds a contiguous row, times the weight, to sums that are padded to a panel. */
typedef void weighted_sum_kernel(float *sums, struct strided row, float weight, int64_t count);
/* Writes sums[token][row] for 4 rows and 4 tokens, whose lengths are padded to a block. */
typedef void f64_kernel(const double *rows, const double *x, int64_t length, double (*sums)[4]);

struct float_kernels {
    int32_t lanes, strip;
    prepare_kernel *prepare;
    sums_kernel *dots, *stream;
    decode_kernel *decode, *transpose;
    multiply_kernel *multiply;
    small_sums_kernel *has_small_sums;
    finish_kernel *finish;
    f64_kernel *dots_f64;
    weighted_sum_kernel *add_weighted;
};

/* An implementation's `data`. All but the first two may be NULL. */
struct linear_variant {
    const struct isa *isa;
    const struct float_kernels *floats;
    const struct byte_kernels *bytes;
    multiply_kernel *multiply_pairs;
    const struct tile_kernels *tiles;
    uint32_t features;
    const char *missing_reason;
};

extern const struct float_kernels linear_portable, linear_avx2, linear_avx512;
extern const struct byte_kernels bytes_avx2_plain, bytes_avx2_vnni;
extern const struct byte_kernels bytes_avx512_plain, bytes_avx512_vnni;
extern const struct tile_kernels linear_amx;
multiply_kernel multiply_pairs;

#endif
