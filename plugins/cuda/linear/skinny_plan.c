/* Cuts a call of skinny among blocks and warps, and lays out their shared memory.
 *
 * The aim is one block on each multiprocessor, or whole waves of them, with as few bytes as can be
 * for the busiest to load. Each block reads all of x over its part of K, so with many tokens and
 * few rows it pays to split K among a cluster, and give each block more rows. */
#include "launch.h"
#include "loaded.h"

enum { GOOD_SLOTS = 3, MAX_PARTS = 8, SECTOR = 32 };
/* The time that a cluster takes to meet, as the bytes that a multiprocessor gets meanwhile. */
enum { CLUSTER_COST = 32 << 10 };

/* What all cuts of a call have in common. */
struct sizes {
    int64_t tiles, warps; /* of one weight, and that all tiles need */
    int64_t steps;        /* how many times K holds the depth of a warp's stage */
    int64_t warp_bytes;   /* of its tiles in a stage */
    int64_t line_bytes, norm_bytes, x_bytes, staged_bytes; /* for each warp along K */
    int64_t budget;                                        /* of shared memory */
    int64_t max_warps, max_row_warps, row_warps_multiple;
};

static int64_t stage_bytes(const struct sizes *sizes, int64_t row_warps, int64_t depth_warps) {
    return depth_warps * (sizes->x_bytes + row_warps * sizes->warp_bytes);
}

static void lay_out_tile(struct skinny_plan *plan) {
    const struct planes *weight = plan->args.weights;
    struct skinny_memory *memory = &plan->args.memory;
    const int64_t depth = (int64_t)plan->kernel.chunks * CHUNK_DEPTH;
    const struct factor_plane *groups = &weight->groups;
    for (int64_t chunk = 0; chunk < plan->kernel.chunks; chunk++)
        memory->chunk_records[chunk] =
            (int32_t)(chunk * CHUNK_DEPTH >> groups->shift) * groups->record_bytes;
    memory->groups_bytes = (int32_t)most_of(depth >> groups->shift, 1) * groups->record_bytes;
    memory->tile_bytes = (int32_t)round_up(depth * TILE_ROWS * weight->bits / 8 +
                                               memory->groups_bytes + weight->supers.record_bytes,
                                           SECTOR);
}

static struct sizes sizes_of(const struct skinny_plan *plan, const opdock_job *job) {
    const struct skinny_args *args = &plan->args;
    const int64_t depth = (int64_t)plan->kernel.chunks * CHUNK_DEPTH;
    const bool has_norm = job->args[OPDOCK_LINEAR_NORM_WEIGHT].value.tag != OPDOCK_TAG_ABSENT;
    struct sizes sizes = {
        .tiles = divide_up(args->weights->rows, TILE_ROWS),
        .steps = divide_up(args->weights->depth, depth),
        .warp_bytes = (int64_t)plan->kernel.tiles * args->memory.tile_bytes,
        .line_bytes = depth * opdock_type_size(args->x.type),
        .norm_bytes = has_norm ? depth * opdock_type_size(args->norm_weight.type) : 0,
        .staged_bytes =
            has_norm || args->x.type == OPDOCK_F32 ? 2 * depth * args->cut.pass_tokens : 0,
        .budget = plan->kernel.narrow ? opdock_cuda_of(job)->shared_bytes / 2 - BLOCK_RESERVED_BYTES
                                      : block_shared_limit(job),
        .max_warps = least_of(plan->kernel.max_warps, job->flags[FLAG_SKINNY_WARPS]),
        .row_warps_multiple = plan->kernel.tiles == 1 ? 1 << args->gate_log2 : 1};
    sizes.warps = divide_up(sizes.tiles << args->gate_log2, plan->kernel.tiles);
    sizes.x_bytes = args->cut.pass_tokens * sizes.line_bytes + sizes.norm_bytes;
    if (job->flags[FLAG_RING_BYTES])
        sizes.budget = job->flags[FLAG_RING_BYTES];
    /* Room for a fair ring of the narrowest block comes before room for the next kernel. */
    const int64_t least = GOOD_SLOTS * stage_bytes(&sizes, 4, 1) + sizes.staged_bytes;
    sizes.budget = least_of(most_of(sizes.budget, least), block_shared_limit(job));
    const int64_t fitting =
        ((sizes.budget - sizes.staged_bytes) / GOOD_SLOTS - sizes.x_bytes) / sizes.warp_bytes;
    sizes.max_row_warps = most_of(least_of(fitting, sizes.max_warps), 2) /
                          sizes.row_warps_multiple * sizes.row_warps_multiple;
    return sizes;
}

static int64_t blocks_of(const struct sizes *sizes, const struct skinny_cut *cut) {
    return divide_up(sizes->tiles * TILE_ROWS, cut->columns) * cut->passes * cut->parts;
}

/* A cluster must lie within one of the chip's GPCs, so large ones leave a few unused. */
static int64_t usable_multiprocessors(const opdock_job *job, int64_t parts) {
    return most_of(opdock_cuda_of(job)->multiprocessors - (parts > 2 ? 3 * parts : 0), 1);
}

/* A multiprocessor is taken to keep up with half as much again as its share of the bandwidth. Below
 * that the weights' size sets the time, and a lighter load only breaks ties. */
static int64_t cost_of(const opdock_job *job, const struct sizes *sizes,
                       const struct skinny_cut *cut) {
    const int64_t waves = divide_up(blocks_of(sizes, cut), usable_multiprocessors(job, cut->parts));
    const int64_t load = waves * cut->stages * stage_bytes(sizes, cut->row_warps, cut->depth_warps);
    const int64_t share =
        sizes->warps * sizes->steps * sizes->warp_bytes / opdock_cuda_of(job)->multiprocessors;
    return most_of(share, load / 3 * 2) + load / 8 + (cut->parts > 1 ? waves * CLUSTER_COST : 0);
}

/* Completes a cut whose `parts` is set. */
static void cut_parts(const struct skinny_plan *plan, const opdock_job *job,
                      const struct sizes *sizes, struct skinny_cut *cut) {
    const int64_t multiprocessors = usable_multiprocessors(job, cut->parts);
    const int64_t copies = (int64_t)cut->passes * cut->parts;
    const int64_t waves =
        divide_up(divide_up(sizes->warps, sizes->max_row_warps) * copies, multiprocessors);
    int64_t row_warps = job->flags[FLAG_ROW_WARPS]
                            ? job->flags[FLAG_ROW_WARPS]
                            : divide_up(sizes->warps, waves * multiprocessors / copies);
    row_warps = least_of(round_up(row_warps, sizes->row_warps_multiple), sizes->max_row_warps);
    const int64_t fitting =
        sizes->budget / (GOOD_SLOTS * stage_bytes(sizes, row_warps, 1) + sizes->staged_bytes);
    const int64_t steps = divide_up(sizes->steps, cut->parts);
    cut->stages = (int32_t)divide_up(steps, least_of(fitting, sizes->max_warps / row_warps));
    cut->depth_warps = (int32_t)divide_up(steps, cut->stages);
    cut->row_warps = (int32_t)row_warps;
    cut->columns = cut->row_warps * plan->kernel.tiles * TILE_ROWS >> plan->args.gate_log2;
}

static struct skinny_cut cheapest_cut(const struct skinny_plan *plan, const opdock_job *job,
                                      const struct sizes *sizes) {
    const int64_t wanted = job->flags[FLAG_DEPTH_PARTS];
    const int64_t most = loaded_code_of(job)->architecture < 90 ? 1 : wanted ? wanted : MAX_PARTS;
    struct skinny_cut best = plan->args.cut;
    int64_t least_cost = INT64_MAX;
    for (struct skinny_cut cut = best; cut.parts <= most; cut.parts *= 2) {
        cut_parts(plan, job, sizes, &cut);
        const int64_t cost = cost_of(job, sizes, &cut);
        if (cost < least_cost || wanted) {
            least_cost = cost;
            best = cut;
        }
    }
    return best;
}

const char *skinny_cut_call(struct skinny_plan *plan, const opdock_job *job) {
    struct skinny_cut *cut = &plan->args.cut;
    struct skinny_memory *memory = &plan->args.memory;
    lay_out_tile(plan);
    const struct sizes sizes = sizes_of(plan, job);
    cut->parts = 1;
    *cut = cheapest_cut(plan, job, &sizes);

    const int64_t threads = (int64_t)cut->row_warps * cut->depth_warps << WARP_LOG2;
    const int64_t staged = cut->depth_warps * sizes.staged_bytes;
    const int64_t stage = stage_bytes(&sizes, cut->row_warps, cut->depth_warps);
    const int64_t slots =
        most_of(least_of((sizes.budget - staged) / stage, least_of(cut->stages, MAX_SLOTS)), 2);
    cut->admit_stage = (int32_t)most_of(cut->stages - slots - job->flags[FLAG_ADMIT_STAGES], 0);
    cut->team_log2 = opdock_ceil_log2(most_of(threads / cut->pass_tokens, 1) + 1) - 1;
    memory->slots = (int32_t)slots;
    memory->stage_bytes = (int32_t)stage;
    memory->line_bytes = (int32_t)(cut->depth_warps * sizes.line_bytes);
    memory->norm_start = cut->pass_tokens * memory->line_bytes;
    memory->norm_bytes = (int32_t)(cut->depth_warps * sizes.norm_bytes);
    memory->tiles_start = (int32_t)(cut->depth_warps * sizes.x_bytes);
    memory->staged_start = (int32_t)(staged ? slots * stage : 0);
    memory->squares_start = cut->depth_warps * cut->pass_tokens * (int32_t)sizeof(float) *
                            ((cut->columns << plan->args.gate_log2) + SUMS_PADDING);
    plan->grid = (struct grid){
        blocks_of(&sizes, cut), threads,
        most_of(slots * stage + staged, memory->squares_start + threads * (int64_t)sizeof(float))};
    if (plan->grid.blocks > INT32_MAX)
        return "it needs too many blocks";
    return plan->grid.shared_bytes > block_shared_limit(job)
               ? "its stages do not fit in shared memory"
               : NULL;
}
