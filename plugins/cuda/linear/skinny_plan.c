/* Cuts a call of skinny among blocks and warps, and lays out their shared memory.
 *
 * The aim is one block on each multiprocessor, or whole waves of them. There are few ways to share
 * K among a cluster and among a block's warps, so each is laid out, and a model of its time picks
 * one. Each round reads all of x over its part of K, so with many tokens and few rows it pays to
 * split K among a cluster, and give each block more rows. */
#include "launch.h"
#include "loaded.h"

enum { HALF_MARGIN = 256, SECTOR = 32, SQUARES_BYTES = SKINNY_THREADS * sizeof(float) };

/* The model of an H100's multiprocessor: bytes in a cycle, and cycles. */
enum { DRAM_RATE = 12, L2_RATE = 32, X_RATE = 96 };
enum { PRODUCT = 14, UNPACKING = 20, STAGE = 300, ROUND = 300 };
enum { CLUSTER = 700, LARGE_CLUSTER = 8000, WAVE = 3000, NO_OVERLAP = 5000, GOOD_SLOTS = 4 };
/* The host does not know how many passes grouped tokens make, so it cuts them finely. */
enum { GROUPED_WAVES = 8 };

static int64_t depth_warps_of(const struct skinny_cut *cut) {
    return SKINNY_WARPS >> cut->row_warps_log2;
}

static int64_t stage_depth_of(const struct skinny_plan *plan) {
    return plan->kernel.chunks * depth_warps_of(&plan->args.cut) * CHUNK_DEPTH;
}

void lay_out_slot(struct skinny_plan *plan) {
    const struct planes *weight = plan->args.weights;
    struct skinny_memory *memory = &plan->args.memory;
    const int64_t depth = (int64_t)plan->kernel.chunks * CHUNK_DEPTH;
    memory->groups_bytes =
        (int32_t)most_of(depth >> weight->groups.shift, 1) * weight->groups.record_bytes;
    memory->tile_bytes = (int32_t)round_up(depth * TILE_ROWS * weight->bits / 8 +
                                               memory->groups_bytes + weight->supers.record_bytes,
                                           SECTOR);
    memory->slot_bytes = SKINNY_WARPS * plan->kernel.tiles * memory->tile_bytes;
}

void cut_bands(struct skinny_plan *plan, int64_t bands) {
    struct skinny_cut *cut = &plan->args.cut;
    const int64_t tiles = divide_up(plan->args.weights->rows, TILE_ROWS);
    const int64_t columns = divide_up(tiles, bands) * TILE_ROWS;
    cut->bands = (int32_t)bands;
    cut->tiles = (int32_t)(tiles / bands);
    cut->longer = (int32_t)(tiles % bands);
    cut->quads_log2 = opdock_ceil_log2(least_of(columns / 4, SKINNY_THREADS));
    plan->args.memory.sums_pitch = (int32_t)(columns << plan->args.gate_log2) + SUMS_PADDING;
}

static int64_t wave_of(const opdock_job *job, const struct skinny_cut *cut) {
    return job->flags[FLAG_SKINNY_BLOCKS] ? job->flags[FLAG_SKINNY_BLOCKS]
                                          : usable_multiprocessors(job, cut->parts_log2);
}

/* Cuts the rows into bands, whose sums take at most `room` bytes unless one round makes them. */
static void cut_rows(struct skinny_plan *plan, const opdock_job *job, int64_t room) {
    const struct skinny_args *args = &plan->args;
    struct skinny_cut *cut = &plan->args.cut;
    const int64_t tiles = divide_up(args->weights->rows, TILE_ROWS);
    const int64_t round_tiles = plan->kernel.tiles << cut->row_warps_log2 >> args->gate_log2;
    const int64_t tile_sums = depth_warps_of(cut) * cut->pass_tokens * TILE_ROWS << args->gate_log2;
    const int64_t most_tiles =
        most_of(room / (tile_sums * (int64_t)sizeof(float) * round_tiles), 1) * round_tiles;
    const int64_t copies = (int64_t)cut->passes << cut->parts_log2, wave = wave_of(job, cut);
    const int64_t least_blocks = plan->grouping.pass_pairs > 1 ? GROUPED_WAVES * wave : 0;
    const int64_t blocks =
        round_up(most_of(divide_up(tiles, most_tiles) * copies, least_blocks), wave);
    const int64_t most_bands = least_blocks ? divide_up(tiles, round_tiles) : tiles;
    cut_bands(plan, most_of(least_of(blocks / copies, most_bands), 1));
    cut->rounds = (int32_t)divide_up(cut->tiles + (cut->longer > 0), round_tiles);
    cut->stages = (int32_t)divide_up(args->weights->depth, stage_depth_of(plan) << cut->parts_log2);
    plan->grid.blocks = cut->bands * copies;
}

/* Returns false if a ring does not fit in the budget. */
static bool lay_out_memory(struct skinny_plan *plan, int64_t budget) {
    const struct skinny_cut *cut = &plan->args.cut;
    struct skinny_memory *memory = &plan->args.memory;
    const int64_t sums =
        depth_warps_of(cut) * cut->pass_tokens * memory->sums_pitch * (int64_t)sizeof(float);
    const int64_t x_stage = 2 * stage_depth_of(plan) * cut->pass_tokens;
    const int64_t room = budget - SQUARES_BYTES - BARRIERS_BYTES -
                         (int64_t)cut->pass_tokens * X_PADDING - (cut->rounds > 1 ? sums : 0);
    const int64_t whole_x = x_stage * cut->stages;
    const int64_t moving_slots = least_of(room / (memory->slot_bytes + x_stage), MAX_SLOTS);
    const bool moving = !rounds_x(&plan->args) && whole_x > room / 3 && cut->stages > moving_slots;
    const int64_t slots =
        least_of(moving ? moving_slots : least_of((room - whole_x) / memory->slot_bytes, MAX_SLOTS),
                 most_of((int64_t)cut->rounds * cut->stages, 2));
    if (slots < 2)
        return false;
    memory->slots = (int32_t)slots;
    memory->x_stages = moving ? memory->slots : cut->stages;
    memory->x_pitch = (int32_t)(2 * stage_depth_of(plan) * memory->x_stages + X_PADDING);
    memory->x_start = memory->slots * memory->slot_bytes;
    const int32_t x_end = memory->x_start + cut->pass_tokens * memory->x_pitch;
    memory->sums_start = cut->rounds > 1 ? x_end : 0;
    memory->squares_start = (int32_t)most_of(x_end, memory->sums_start + sums);
    memory->barriers_start = memory->squares_start + SQUARES_BYTES;
    plan->grid.shared_bytes = memory->barriers_start + BARRIERS_BYTES;
    return plan->grid.shared_bytes <= budget;
}

/* The smaller half. The other has twice the margin more. */
static int64_t half_of_shared(const opdock_job *job) {
    return opdock_cuda_of(job)->shared_bytes / 2 - BLOCK_RESERVED_BYTES - HALF_MARGIN;
}

/* The slowest of memory, loads and arithmetic sets the time. The last two also count a little by
 * themselves, as they set how soon a block catches up with what it has fetched early. */
static int64_t cycles_of(const struct skinny_plan *plan, const opdock_job *job) {
    const struct skinny_args *args = &plan->args;
    const struct skinny_cut *cut = &args->cut;
    const struct skinny_memory *memory = &args->memory;
    const struct skinny_kernel *kernel = &plan->kernel;
    const int64_t waves = divide_up(plan->grid.blocks, wave_of(job, cut));
    const int64_t stages = (int64_t)cut->rounds * cut->stages;
    const int64_t tile_bytes =
        divide_up(args->weights->depth, (int64_t)kernel->chunks * CHUNK_DEPTH) * memory->tile_bytes
        << args->gate_log2;
    const int64_t matrices = args->has_ids ? cut->passes : 1;
    int64_t dram = matrices * divide_up(args->weights->rows, TILE_ROWS) * tile_bytes /
                   (DRAM_RATE * (int64_t)opdock_cuda_of(job)->multiprocessors);
    if (args->weights->coding == ROW_MAJOR) /* shorter pieces of more rows */
        dram += dram * cut->row_warps_log2 / 64;
    const bool moving = memory->x_stages < cut->stages;
    const int64_t x_bytes =
        2 * stage_depth_of(plan) * cut->pass_tokens * (moving ? stages : cut->stages);
    const int64_t loads =
        waves * (((cut->tiles + (cut->longer > 0)) * tile_bytes >> cut->parts_log2) + x_bytes) /
        L2_RATE;
    const int64_t step =
        (args->weights->coding != ROW_MAJOR) * UNPACKING + kernel->octets * PRODUCT;
    const int64_t arithmetic =
        waves * (stages * (4 * step * kernel->tiles * kernel->chunks + STAGE) +
                 (int64_t)cut->rounds * ROUND);
    const int64_t slowest = most_of(dram, most_of(loads, arithmetic));
    const int64_t short_ring = most_of(least_of(stages, GOOD_SLOTS) - memory->slots, 0);
    return slowest + slowest * short_ring / 8 + (loads + arithmetic) / 4 +
           waves * x_bytes / X_RATE +
           waves * (WAVE + (cut->parts_log2 > 1 && kernel->paired ? LARGE_CLUSTER
                                                                  : cut->parts_log2 * CLUSTER)) +
           (kernel->paired && plan->grid.shared_bytes > half_of_shared(job) ? NO_OVERLAP : 0);
}

/* A flag that is not 0 names a power of two, rounded down, which is kept within what can be. */
static void narrow(int32_t *least_log2, int32_t *most_log2, int64_t flag) {
    if (flag)
        *least_log2 = *most_log2 =
            (int32_t)least_of(most_of(opdock_ceil_log2(flag + 1) - 1, *least_log2), *most_log2);
}

/* Replaces `best` by each cut that fits in the budget and takes fewer cycles. */
static void try_cuts(struct skinny_plan plan, const opdock_job *job, int64_t budget,
                     struct skinny_plan *best, int64_t *least_cycles) {
    struct skinny_cut *cut = &plan.args.cut;
    int32_t least_parts = 0;
    int32_t most_parts = loaded_code_of(job)->architecture < 90 ? 0 : MAX_PARTS_LOG2;
    int32_t least_rows = plan.kernel.tiles == 1 ? plan.args.gate_log2 : 0;
    int32_t most_rows = SKINNY_WARPS_LOG2;
    narrow(&least_parts, &most_parts, job->flags[FLAG_DEPTH_PARTS]);
    narrow(&least_rows, &most_rows, job->flags[FLAG_ROW_WARPS]);
    for (int32_t parts = least_parts; parts <= most_parts; parts++)
        for (int32_t rows = least_rows, fitted = 0;
             rows <= (fitted ? most_rows : SKINNY_WARPS_LOG2); rows++) {
            cut->parts_log2 = parts;
            cut->row_warps_log2 = rows;
            cut_rows(&plan, job, budget / 4);
            if (plan.grid.blocks > INT32_MAX || !lay_out_memory(&plan, budget))
                continue;
            fitted++;
            const int64_t cycles = cycles_of(&plan, job);
            if (cycles < *least_cycles) {
                *least_cycles = cycles;
                *best = plan;
            }
        }
}

const char *skinny_cut_call(struct skinny_plan *plan, const opdock_job *job) {
    struct skinny_cut *cut = &plan->args.cut;
    const int64_t all = block_shared_limit(job), wanted = job->flags[FLAG_RING_BYTES];
    int64_t cycles = INT64_MAX;
    lay_out_slot(plan);
    plan->grid.threads = plan->kernel.threads;
    cut->team_log2 = opdock_ceil_log2(SKINNY_THREADS / cut->pass_tokens + 1) - 1;
    if (wanted || plan->kernel.paired)
        try_cuts(*plan, job, wanted ? least_of(wanted, all) : half_of_shared(job), plan, &cycles);
    if (cycles == INT64_MAX || (!wanted && plan->args.memory.slots < GOOD_SLOTS))
        try_cuts(*plan, job, all, plan, &cycles);
    /* With one block of one size on every multiprocessor, so has the next kernel. */
    if (plan->kernel.paired && !wanted && !job->flags[FLAG_SKINNY_BLOCKS]) {
        plan->grid.blocks =
            most_of(plan->grid.blocks, wave_of(job, cut) >> cut->parts_log2 << cut->parts_log2);
        plan->grid.shared_bytes = most_of(plan->grid.shared_bytes, half_of_shared(job));
    }
    return cycles == INT64_MAX ? "its stages do not fit in shared memory" : NULL;
}

/* Of each band, no more than its ring leaves. */
static void plan_prefetch(struct skinny_args *args, const opdock_job *job) {
    const struct planes *weight = args->weights;
    const bool dense = weight->coding == ROW_MAJOR;
    const int64_t row_bytes =
        (dense ? weight->depth : weight->chunks * CHUNK_DEPTH) * weight->bits / 8;
    const int64_t left = (int64_t)args->cut.rounds * args->cut.stages - args->memory.slots;
    if (args->has_ids || args->cut.passes > 1 || (dense && weight->row_stride != row_bytes))
        return;
    args->row_bytes = (int32_t)row_bytes;
    args->prefetch_bytes =
        (int32_t)least_of(left * args->memory.slot_bytes, job->flags[FLAG_PREFETCH_BYTES]);
}

/* The halves differ a little, so that no multiprocessor gets two blocks that take the larger. After
 * another kind of kernel, which leaves some empty, that would otherwise happen, and then go on from
 * kernel to kernel. A grid of several waves needs both halves for itself. */
void take_other_half(struct skinny_plan *plan, const opdock_job *job) {
    const int64_t smaller = half_of_shared(job), larger = smaller + 2L * HALF_MARGIN;
    plan->args.half = last_shared_bytes() != larger;
    plan_prefetch(&plan->args, job);
    if (plan->args.half && plan->grid.shared_bytes == smaller &&
        plan->grid.blocks <= opdock_cuda_of(job)->multiprocessors)
        plan->grid.shared_bytes = larger;
}
