/* Runs a planned call of linear: for each pass, one parallel loop prepares x and a second takes the
 * tiles. */
#include "plan.h"

#include <string.h>

static struct strided x_of(const struct linear *plan, int64_t token) {
    const opdock_linear_call *call = &plan->call;
    if (!plan->places)
        return strided_row(call->x, plan->first_token + token);
    return strided_row(call->x, plan->places[token] / (call->x_has_slots ? 1 : call->slots));
}

static void prepare_task(void *argument, int64_t task) {
    const struct linear *plan = argument;
    const struct isa *isa = plan->variant->isa;
    const int64_t depth = plan->call.depth;
    const int64_t share = divide_up(plan->tokens, plan->preparing_tasks);
    const struct strided normalised = contiguous(linear_workspace(plan, task).row, OPDOCK_F32);
    for (int64_t token = task * share; token < least_of(plan->tokens, (task + 1) * share);
         token++) {
        struct strided row = x_of(plan, token);
        if (plan->norm.weight.at) {
            strided_copy(isa, normalised, row, depth);
            rms_in_place(&plan->norm, normalised);
            row = normalised;
        }
        for (int i = 0; i < plan->product_count - plan->shares_x; i++)
            plan->variant->floats->prepare(&plan->products[i], token, row);
    }
    /* The methods of few tokens multiply their padding too, and garbage might be slow subnormals.
     */
    const int64_t padding = padded_tokens(plan, plan->tokens) - plan->tokens;
    for (int i = 0; !task && i < plan->product_count; i++)
        if (plan->products[i].method != BLOCKS)
            memset(plan->products[i].x + plan->tokens * plan->products[i].token_stride, 0,
                   (size_t)(padding * plan->products[i].token_stride));
}

static int64_t column_tiles(const struct linear *plan) {
    return divide_up(plan->part_columns, plan->tile_columns);
}

/* The rows for a tile's columns from `column` on: those that are activated, or else those that
 * multiply them. A packed weight's are extended back to a panel's start. */
static struct rows rows_for(const struct linear *plan, int64_t column, int64_t columns,
                            bool second) {
    const opdock_linear_call *call = &plan->call;
    const struct product *product = &plan->products[second && call->up];
    const int64_t first = column + (second && call->gated ? call->width : 0);
    const int64_t extra = product->layout.weight.packed ? first % PANEL : 0;
    const int64_t count = least_of(columns, least_of(plan->part_columns, call->width) - column);
    return (struct rows){product, first - extra, count > 0 ? count + extra : 0};
}

static void compute_sums(const struct linear *plan, const struct workspace *own, struct rows rows,
                         struct rows next, int64_t first_token, struct sums sums) {
    const struct product *product = rows.product;
    if (product->method == BLOCKS)
        sum_by_blocks(rows, next, first_token, sums, own->decoded);
    else
        product->few(rows, sums);
    for (int part = 0; product->operand == PAIRS && part < (product->part_rows ? PARTS : 1);
         part++) {
        rows.count = least_of(rows.count, product->layout.weight.rows - rows.first);
        recompute_small_sums(plan->variant->floats, rows, first_token, sums, own);
        rows.first += product->part_rows;
        sums.at += PART_PITCH;
    }
}

static void run_tile(const struct linear *plan, const struct workspace *own, int64_t index,
                     int64_t joined) {
    const int64_t columns = joined * plan->tile_columns;
    const int64_t column = index % column_tiles(plan) * plan->tile_columns;
    const int64_t token = index / column_tiles(plan) * plan->tile_tokens;
    const bool has_second = plan->call.gated || plan->call.up;
    const struct rows first = rows_for(plan, column, columns, false);
    const struct rows second = rows_for(plan, column, columns, true);
    const struct rows next = rows_for(plan, column + columns, columns, false);
    struct finishing tile = {
        .isa = plan->variant->isa,
        .call = &plan->call,
        .sums = {own->sums[0], plan->sums_pitch, least_of(plan->tile_tokens, plan->tokens - token)},
        .first_token = plan->first_token + token,
        .first_column = column,
        .columns = first.count,
        .places = plan->places};
    compute_sums(plan, own, first, has_second ? second : next, token, tile.sums);
    if (has_second) {
        compute_sums(plan, own, second, next, token,
                     (struct sums){own->sums[1], tile.sums.pitch, tile.sums.tokens});
        tile.second = own->sums[1] + (second.count - first.count);
    }
    for (; tile.first_column < plan->call.width; tile.first_column += plan->part_columns) {
        tile.columns = least_of(tile.columns, plan->call.width - tile.first_column);
        plan->variant->floats->finish(&tile);
        tile.sums.at += PART_PITCH;
        tile.second = has_second ? tile.second + PART_PITCH : NULL;
    }
}

struct worker {
    const struct linear *plan;
    struct workspace own;
};

/* Runs as one those of the tiles that have the same tokens. */
static void run_tiles(void *argument, int64_t first, int64_t end) {
    const struct worker *worker = argument;
    const struct linear *plan = worker->plan;
    while (first < end) {
        const int64_t joined = least_of(least_of(end - first, plan->most_joined),
                                        column_tiles(plan) - first % column_tiles(plan));
        run_tile(plan, &worker->own, first, joined);
        first += joined;
    }
}

/* Another core has just written the plan and x, so their cache lines are fetched together. */
static void prefetch_inputs(const struct linear *plan) {
    const struct product *product = plan->products;
    for (size_t at = 0; at < sizeof *plan; at += LINE_BYTES)
        __builtin_prefetch((const char *)plan + at);
    for (int64_t at = 0; at < least_of(product->token_stride, 8 << 10); at += LINE_BYTES)
        __builtin_prefetch(product->x + at);
}

static void tiles_task(void *argument, int64_t task) {
    const struct linear *plan = argument;
    prefetch_inputs(plan);
    struct worker worker = {plan, linear_workspace(plan, task)};
    if (plan->uses_amx)
        plan->variant->tiles->begin();
    claim_tiles(plan->ranges, plan->tasks, task, plan->most_joined, run_tiles, &worker);
    if (plan->uses_amx)
        plan->variant->tiles->end();
}

void linear_prepare_alone(struct linear *plan) {
    plan->first_token = 0;
    plan->tokens = plan->call.tokens;
    plan->preparing_tasks = 1;
    prepare_task(plan, 0);
}

void linear_run_share(const struct linear *plan, int64_t first, int64_t end, int64_t shares) {
    const int64_t tiles = column_tiles(plan);
    struct worker worker = {plan, linear_workspace(plan, 0)};
    if (plan->uses_amx)
        plan->variant->tiles->begin();
    run_tiles(&worker, (int64_t)((double)first / (double)shares * (double)tiles),
              (int64_t)((double)end / (double)shares * (double)tiles));
    if (plan->uses_amx)
        plan->variant->tiles->end();
}

void linear_run(struct linear *plan) {
    const opdock_job *job = plan->job;
    for (plan->first_token = 0; plan->first_token < plan->call.tokens;
         plan->first_token += plan->tokens) {
        plan->tokens = least_of(plan->pass_tokens, plan->call.tokens - plan->first_token);
        share_tiles(plan->ranges, plan->tasks,
                    column_tiles(plan) * divide_up(plan->tokens, plan->tile_tokens));
        plan->preparing_tasks = least_of(least_of(plan->tasks, plan->tokens),
                                         tasks_for(job, 16 * plan->tokens * plan->call.depth));
        opdock_cpu_of(job)->parallel_for(job, plan->preparing_tasks, prepare_task, plan);
        opdock_cpu_of(job)->parallel_for(job, plan->tasks, tiles_task, plan);
    }
}
