/* The plan of one call of linear, which its tasks share. */
#ifndef OPDOCK_CPU_LINEAR_PLAN_H
#define OPDOCK_CPU_LINEAR_PLAN_H

#include "kernels.h"
#include "norm/kernels.h"
#include "tile_ranges.h"

enum { MAX_TILE_TOKENS = 512 };
enum { SQUARE_TOKENS = 32 };     /* that AMX takes at once */
enum { RECOMPUTED_TOKENS = 24 }; /* at a time, in recompute.c */

/* A broadcast x may have any length, and the size of the scratch must not overflow. */
#define MAX_DEPTH (INT64_C(1) << 40)
#define TOO_DEEP "a row of x is too long for any scratch"

/* One task's buffers. */
struct workspace {
    float *row;     /* a normalised row of x */
    float *sums[2]; /* of a tile, and of its gate */
    struct decoded *decoded;
    float *recomputed_x, *recomputed_sums;
};

struct linear {
    const opdock_job *job;
    const struct linear_variant *variant;
    opdock_linear_call call;
    const int64_t *places; /* for a group of a call with ids, each token's; or else NULL */
    struct norm norm;
    struct product products[2];
    int product_count;
    bool shares_x; /* the second product reads the first one's x */
    bool uses_amx;

    /* A pass prepares some tokens and then multiplies them, which bounds the scratch. */
    int64_t pass_tokens, tile_tokens, tile_columns, sums_pitch;
    int64_t part_columns; /* tiles cover so many columns, and repeat at that distance */
    int64_t most_joined;  /* neighbouring tiles that may run as one */
    int64_t tasks;
    struct tile_range *ranges;
    char *workspaces;
    int64_t workspace_bytes, scratch_bytes;

    /* The present pass. */
    int64_t first_token, tokens, preparing_tasks;
};

/* Returns NULL, or why it cannot run the call. AMX is planned only if it may be used. */
const char *linear_plan(struct linear *plan, const opdock_job *job, bool may_use_amx);
struct workspace linear_workspace(const struct linear *plan, int64_t task);
void linear_run(struct linear *plan);

/* These are for one task that multiplies a group of a call with ids, of up to MAX_TILE_TOKENS. The
 * call is that of the group's matrix, with a token for each of its places. */

/* Enough for any group of up to so many tokens. */
int64_t linear_scratch_alone(const opdock_linear_call *call, int64_t tokens);
void linear_plan_alone(struct linear *plan, const opdock_job *job, const opdock_linear_call *call,
                       const int64_t *places, bool may_use_amx, char *scratch);
void linear_prepare_alone(struct linear *plan);
/* Cuts the tiles into even `shares`, and runs those from `first` to before `end`. */
void linear_run_share(const struct linear *plan, int64_t first, int64_t end, int64_t shares);

/* The fewest equal parts, of at most `most` tokens. */
static inline int64_t equal_share(int64_t tokens, int64_t most) {
    return tokens <= most ? tokens
                          : round_up(divide_up(tokens, divide_up(tokens, most)), SQUARE_TOKENS);
}

/* x and the sums have room for so many. */
static inline int64_t padded_tokens(const struct linear *plan, int64_t tokens) {
    return round_up(tokens, plan->uses_amx ? SQUARE_TOKENS : tokens > 2 ? FEW_TOKENS : 1);
}

static inline struct norm norm_of(const opdock_job *job, const opdock_linear_call *call) {
    return (struct norm){.isa = isa_of(job),
                         .width = call->depth,
                         .weight = strided_row(call->norm_weight, 0),
                         .eps = call->eps,
                         .weight_offset = call->weight_offset};
}

/* ---- choose.c ---- */

/* Adds a weight's product to the plan. */
void plan_product(struct linear *plan, const opdock_arg *arg, bool amx);

/* ---- blocks.c ---- */

/* Writes the sums of the rows, for the pass's tokens from `first_token` on. The task will probably
 * take the rows `next` after them. */
void sum_by_blocks(struct rows rows, struct rows next, int64_t first_token, struct sums sums,
                   struct decoded *decoded);

/* ---- recompute.c ---- */

/* Computes again in f32 those sums of pairs that may have lost subnormals. */
void recompute_small_sums(const struct float_kernels *kernels, struct rows rows,
                          int64_t first_token, struct sums sums, const struct workspace *own);

/* ---- f64.c, for an x of f64 ---- */

const char *linear_f64_accepts(const opdock_job *job, size_t *scratch_bytes);
void linear_f64_run(const opdock_job *job);

#endif
