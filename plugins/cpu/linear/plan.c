/* Plans a call of linear: its products, its tiles and its scratch. */
#include "plan.h"

enum {
    MAX_PASS_TOKENS = 2048,
    MANY_TOKENS_COLUMNS = 128,
    FEW_TOKENS_TILE_BYTES = 64 << 10,
    PAGE_BYTES = 4096
};

static bool take_the_same_x(const struct product *a, const struct product *b) {
    return a->operand == b->operand && (a->method == BLOCKS) == (b->method == BLOCKS) &&
           (a->operand != BYTES || (a->chunk == b->chunk && a->layout.bias == b->layout.bias &&
                                    a->signed_bytes == b->signed_bytes));
}

static bool uses_blocks(const struct linear *plan) {
    return plan->products[0].method == BLOCKS ||
           plan->products[plan->product_count - 1].method == BLOCKS;
}

static int64_t count_tiles(const struct linear *plan) {
    return divide_up(plan->part_columns, plan->tile_columns) *
           divide_up(plan->pass_tokens, plan->tile_tokens);
}

/* More tokens in a tile share the decoding of a block, and more columns share the reading of x.
 * Tiles shrink where there would be too few for the tasks. */
static void plan_tiles(struct linear *plan) {
    const opdock_linear_call *call = &plan->call;
    const int64_t row_bytes =
        most_of(1, call->depth * plan->products[0].layout.weight.encoding.bits / 8);
    const double cost = (double)call->rows * plan->product_count *
                        ((double)row_bytes + (double)call->depth * (double)call->tokens / 8);
    plan->tasks =
        plan->places ? 1 : tasks_for(plan->job, cost < 0x1p60 ? (int64_t)cost : INT64_C(1) << 60);
    plan->pass_tokens = equal_share(call->tokens, MAX_PASS_TOKENS);
    plan->tile_tokens = equal_share(plan->pass_tokens, MAX_TILE_TOKENS);
    if (uses_blocks(plan)) {
        plan->part_columns = call->width;
        plan->tile_columns = MAX_STRIP;
        plan->most_joined = call->tokens > 64 ? MANY_TOKENS_COLUMNS / MAX_STRIP : 1;
        while (count_tiles(plan) < 2 * plan->tasks - 1 && plan->tile_tokens > SQUARE_TOKENS)
            plan->tile_tokens = round_up(plan->tile_tokens / 2, SQUARE_TOKENS);
        /* A gate that starts within a panel takes one strip more. */
        plan->sums_pitch = plan->most_joined * plan->tile_columns +
                           (call->gated && call->width % PANEL ? MAX_STRIP : 0) + PANEL;
    } else {
        plan->part_columns = round_up(divide_up(call->width, PARTS), PANEL);
        plan->tile_columns = least_of(
            MAX_TILE_COLUMNS, round_up(divide_up(FEW_TOKENS_TILE_BYTES, PARTS * row_bytes), PANEL));
        plan->most_joined = MAX_TILE_COLUMNS / plan->tile_columns;
        plan->products[0].part_rows = plan->products[1].part_rows = plan->part_columns;
    }
    if (plan->products[0].method != BLOCKS ||
        plan->products[plan->product_count - 1].method != BLOCKS)
        plan->sums_pitch = (int64_t)PARTS * PART_PITCH;
    plan->tasks = least_of(plan->tasks, count_tiles(plan));
}

/* ---- Scratch ---- */

/* Hands out memory from `start`, which is NULL while only the size is wanted. */
struct arena {
    char *start;
    int64_t used;
};

static void *take(struct arena *arena, int64_t bytes) {
    const int64_t at = arena->used;
    arena->used += round_up(bytes, 2 * (int64_t)LINE_BYTES);
    return arena->start ? arena->start + at : NULL;
}

static struct workspace take_workspace(const struct linear *plan, struct arena *arena) {
    const int64_t sums_bytes = 4 * padded_tokens(plan, plan->tile_tokens) * plan->sums_pitch;
    struct workspace own = {0};
    own.row = take(arena, plan->call.norm_weight ? 4 * plan->call.depth : 0);
    own.sums[0] = take(arena, sums_bytes);
    own.sums[1] = take(arena, plan->call.gated || plan->call.up ? sums_bytes : 0);
    if (uses_blocks(plan) || plan->products[0].operand == PAIRS ||
        plan->products[plan->product_count - 1].operand == PAIRS) {
        own.decoded = take(arena, sizeof *own.decoded);
        own.recomputed_x = take(arena, RECOMPUTED_TOKENS * x_pitch_of(FLOATS));
        own.recomputed_sums = take(arena, sizeof(float[RECOMPUTED_TOKENS][MAX_STRIP]));
    }
    return own;
}

struct workspace linear_workspace(const struct linear *plan, int64_t task) {
    struct arena arena = {plan->workspaces + task * plan->workspace_bytes, 0};
    return take_workspace(plan, &arena);
}

/* For blocks, a block's tokens lie together. Otherwise a token's blocks do. */
static void take_x(const struct linear *plan, struct product *product, struct arena *arena) {
    const int64_t tokens = padded_tokens(plan, plan->pass_tokens);
    const int64_t blocks = divide_up(plan->call.depth, step_of(product->operand));
    const int64_t pitch = x_pitch_of(product->operand);
    product->block_stride = product->method == BLOCKS ? tokens * pitch + LINE_BYTES : pitch;
    product->token_stride = product->method == BLOCKS ? pitch : blocks * pitch + LINE_BYTES;
    product->x = take(arena, blocks * tokens * pitch + (blocks + tokens) * LINE_BYTES);
    product->floors = take(arena, 4 * tokens);
}

static void plan_scratch(struct linear *plan, char *scratch) {
    struct arena one_task = {0};
    struct arena arena = {scratch, 0};
    struct product *second = &plan->products[1];
    take_workspace(plan, &one_task);
    /* No prefetcher then takes another task's cache lines. */
    plan->workspace_bytes = one_task.used + PAGE_BYTES;
    plan->ranges = take(&arena, plan->tasks * (int64_t)sizeof *plan->ranges);
    take_x(plan, &plan->products[0], &arena);
    if (plan->product_count == 2) {
        struct arena again = {arena.start, plan->tasks * (int64_t)sizeof *plan->ranges};
        plan->shares_x = take_the_same_x(&plan->products[0], second);
        take_x(plan, second, plan->shares_x ? &again : &arena);
    }
    plan->workspaces = take(&arena, plan->tasks * plan->workspace_bytes);
    plan->scratch_bytes = arena.used;
}

static const char *plan_call(struct linear *plan, const opdock_job *job, bool may_use_amx,
                             char *scratch) {
    plan->job = job;
    plan->variant = job->data;
    plan->product_count = 0;
    plan->shares_x = plan->uses_amx = false;
    plan->scratch_bytes = 0;
    if (!plan->call.tokens || !plan->call.width)
        return NULL;
    if (plan->call.depth > MAX_DEPTH)
        return TOO_DEEP;
    plan->norm = norm_of(job, &plan->call);
    plan_product(plan, plan->call.weight, may_use_amx && plan->variant->tiles);
    if (plan->call.up)
        plan_product(plan, plan->call.up, may_use_amx && plan->variant->tiles);
    plan_tiles(plan);
    plan_scratch(plan, scratch);
    return NULL;
}

const char *linear_plan(struct linear *plan, const opdock_job *job, bool may_use_amx) {
    plan->call = opdock_linear_of(job);
    plan->places = NULL;
    return plan_call(plan, job, may_use_amx, job->scratch);
}

void linear_plan_alone(struct linear *plan, const opdock_job *job, const opdock_linear_call *call,
                       const int64_t *places, bool may_use_amx, char *scratch) {
    plan->call = *call;
    plan->places = places;
    plan_call(plan, job, may_use_amx, scratch);
}

/* No plan needs more than one whose products take f32 and share no x, with the
 * padding of AMX and the sums of few tokens. */
int64_t linear_scratch_alone(const opdock_linear_call *call, int64_t tokens) {
    struct linear plan = {.call = *call,
                          .products = {{.method = BLOCKS}, {.method = DOTS}},
                          .product_count = call->up ? 2 : 1,
                          .uses_amx = true,
                          .pass_tokens = tokens,
                          .tile_tokens = tokens,
                          .sums_pitch = (int64_t)PARTS * PART_PITCH,
                          .tasks = 1};
    plan_scratch(&plan, NULL);
    return plan.scratch_bytes;
}
