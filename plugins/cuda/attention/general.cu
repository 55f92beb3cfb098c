/* Attention for any dtype, strides and sizes, with no tensor cores.
 *
 * A block is a square of threads, and walks the keys a tile at a time with an online softmax. Half
 * a warp shares ROWS rows; each of its threads has their scores for four keys, and their sums for
 * FEATURES features. Both products pass through shared memory 16 of their depth at a time, and each
 * operand is loaded along its adjacent axis, one step before it is needed.
 *
 * So that rounding does not grow with the keys, sums are carried to local memory every few tiles,
 * and are rescaled only when a score passes the row's `row_max` by more than 1. */
#include "carry.cuh"
#include "elements.cuh"
#include "entries.cuh"
#include "instructions.cuh"
#include "recompute.cuh"
#include "tiles.cuh"

#include <opdock/sdk/integers.h>

namespace {

constexpr int SIDE = 16;
constexpr int KEYS = 4;
constexpr int TILE_KEYS = SIDE * KEYS;
constexpr int RUN_TILES = 4; /* between two carries */
constexpr int PAD = 4;       /* spreads lines over the banks, and keeps them aligned to a vector */

template <class Real, int ROWS, int FEATURES> struct alignas(16) Shared {
    Real queries[SIDE][SIDE * ROWS + PAD];
    Real stage[SIDE][SIDE * FEATURES + PAD]; /* of K, and then of V */
    Real weights[TILE_KEYS][SIDE * ROWS + PAD];
    const char *q[SIDE * ROWS];
    const char *k[TILE_KEYS], *v[TILE_KEYS]; /* NULL for a key that is not to be read */
};

/* What the runs of keys before gave for a row. */
template <class Real, int FEATURES> struct alignas(16) Carried {
    Real sums[FEATURES], total, row_max;
};

/* A thread loads one `depth` of a step, for the lines from `line` on that are SIDE apart. */
struct Loader {
    int depth, line;

    DEVICE Loader(int64_t depth_step, int64_t line_step) {
        const bool along = !line_step || llabs(depth_step) <= llabs(line_step);
        depth = along ? threadIdx.x % SIDE : threadIdx.x / SIDE;
        line = along ? threadIdx.x / SIDE : threadIdx.x % SIDE;
    }

    template <class Real, int PITCH, int COUNT>
    DEVICE void stage(Real (&to)[SIDE][PITCH], const Elements<Real, COUNT> &held,
                      opdock_type type) const {
        held.convert(type, [&](int i, Real number) { to[depth][line + i * SIDE] = number; });
    }
};

/* A thread's columns come in fours, so that half a warp reads adjacent vectors. */
DEVICE int column_of(int j) {
    return j / 4 * 4 * SIDE + threadIdx.x % SIDE * 4 + j % 4;
}

template <class Real, int ROWS, int COLUMNS, int LEFT, int RIGHT>
DEVICE void add_products(Real (&sums)[ROWS][COLUMNS], const Real (*left)[LEFT],
                         const Real (*right)[RIGHT]) {
#pragma unroll
    for (int d = 0; d < SIDE; d++)
#pragma unroll
        for (int i = 0; i < ROWS; i++)
#pragma unroll
            for (int j = 0; j < COLUMNS; j++)
                sums[i][j] =
                    fma(left[d][threadIdx.x / SIDE * ROWS + i], right[d][column_of(j)], sums[i][j]);
}

template <class Real, class Join> DEVICE Real across_row(Real own, Join join) {
#pragma unroll
    for (int distance = 1; distance < SIDE; distance *= 2)
        own = join(own, __shfl_xor_sync(~0U, own, distance));
    return own;
}

template <class Real, int ROWS, int FEATURES> struct Block {
    const attention_args &args;
    Shared<Real, ROWS, FEATURES> &shared;
    Carried<Real, FEATURES> *carried; /* for each row */
    const Head<int64_t> head;
    const int64_t first_row, first_feature, part;
    Tiles<int64_t, TILE_KEYS> tiles = {};
    int64_t mask_rows[ROWS] = {};
    int64_t diagonals[ROWS] = {}; /* the end of what `causal` shows, before it is clamped */
    Real row_max[ROWS] = {}, total[ROWS] = {}, sums[ROWS][FEATURES] = {};

    DEVICE int64_t own_row(int i) const {
        return first_row + threadIdx.x / SIDE * ROWS + i;
    }

    DEVICE void carry_row(int i) {
        Carried<Real, FEATURES> high = carried[i];
        const Real kept = weight_of(high.row_max, row_max[i]);
        high.row_max = row_max[i];
        carry(high.total *= kept, total[i]);
        EACH (j, FEATURES)
            carry(high.sums[j] *= kept, sums[i][j]);
        carried[i] = high;
    }

    DEVICE void start() {
        const opdock_attention_plan &plan = args.plan;
        const int64_t last_row = min(first_row + SIDE * ROWS, head.rows()) - 1;
        tiles = tiles.of(args, head.visible(first_row / plan.group, last_row / plan.group),
                         args.cut.parts, head.batch, head.key_head, first_row / (SIDE * ROWS));
        if (threadIdx.x < SIDE * ROWS)
            shared.q[threadIdx.x] =
                args.q + head.row(min(first_row + threadIdx.x, last_row)).start(plan.q);
        EACH (i, ROWS) {
            const Row<int64_t> row = head.row(min(own_row(i), last_row));
            mask_rows[i] = row.start(plan.mask);
            diagonals[i] = head.diagonal(row.query - head.first_query);
            row_max[i] = HIDDEN;
            carried[i] = {{}, 0, HIDDEN};
        }
    }

    DEVICE void find_keys(int64_t first) {
        const int64_t key = first + threadIdx.x;
        if (threadIdx.x < TILE_KEYS) {
            const bool seen = key >= tiles.begin && key < tiles.end;
            shared.k[threadIdx.x] = seen ? head.key_start(args.k, args.plan.k, key) : nullptr;
            shared.v[threadIdx.x] = seen ? head.key_start(args.v, args.plan.v, key) : nullptr;
        }
        __syncthreads();
    }

    DEVICE void score(Real (&scores)[ROWS][KEYS]) {
        const opdock_attention_plan &plan = args.plan;
        const Loader of_q(plan.q.column, plan.q.row);
        const Loader of_k(plan.k.column, plan.k.row);
        const int depth = static_cast<int>(plan.depth);
        Elements<Real, ROWS> queries;
        Elements<Real, KEYS> keys;
        const auto load = [&](int done) {
            const int64_t in_q = (done + of_q.depth) * plan.q.column;
            const int64_t in_k = (done + of_k.depth) * plan.k.column;
            queries.load(
                plan.type, [&](int) { return done + of_q.depth < depth; },
                [&](int i) { return shared.q[of_q.line + i * SIDE] + in_q; });
            keys.load(
                plan.k_type,
                [&](int i) { return shared.k[of_k.line + i * SIDE] && done + of_k.depth < depth; },
                [&](int i) { return shared.k[of_k.line + i * SIDE] + in_k; });
        };
        load(0);
        for (int done = 0; done < depth; done += SIDE) {
            of_q.stage(shared.queries, queries, plan.type);
            of_k.stage(shared.stage, keys, plan.k_type);
            __syncthreads();
            load(done + SIDE);
            add_products(scores, shared.queries, shared.stage);
            __syncthreads();
        }
    }

    DEVICE void weigh(Real (&scores)[KEYS], Tile<int64_t> tile, int i) {
        const opdock_attention_plan &plan = args.plan;
        Real top = HIDDEN;
#pragma unroll
        for (int j = 0; j < KEYS; j++) {
            const int64_t key = tile.first + column_of(j);
            const bool seen = shared.k[column_of(j)] && key < diagonals[i] &&
                              (!plan.window || key >= diagonals[i] - plan.window);
            scores[j] = seen ? score_of(plan, scores[j]) : HIDDEN;
            if (tile.masked && seen)
                scores[j] = masked(scores[j], args.mask + mask_rows[i] + key * plan.mask.column,
                                   args.mask_type);
            top = fmax(top, scores[j]);
        }
        top = across_row(top, [](Real a, Real b) { return fmax(a, b); });
        top = top - row_max[i] > 1 ? top : row_max[i];
        const Real kept = weight_of(row_max[i], top);
        row_max[i] = top;
        total[i] *= kept;
        EACH (j, FEATURES)
            sums[i][j] *= kept;
#pragma unroll
        for (int j = 0; j < KEYS; j++) {
            const Real weight = weight_of(scores[j], row_max[i]);
            shared.weights[column_of(j)][threadIdx.x / SIDE * ROWS + i] = weight;
            total[i] += weight;
        }
    }

    DEVICE void attend(Tile<int64_t> tile) {
        const opdock_attention_plan &plan = args.plan;
        const Loader of_v(plan.v.row, plan.v.column);
        const int feature = static_cast<int>(first_feature) + of_v.line;
        Real scores[ROWS][KEYS] = {};
        Elements<Real, FEATURES> values;
        const auto load = [&](int done) {
            const char *key = done < TILE_KEYS ? shared.v[done + of_v.depth] : nullptr;
            const int left = key ? static_cast<int>(plan.value_depth) - feature : 0;
            const char *at = key + feature * plan.v.column;
            values.load(
                plan.v_type, [&](int i) { return i * SIDE < left; },
                [&](int i) { return at + i * SIDE * plan.v.column; });
        };
        find_keys(tile.first);
        score(scores);
        load(0);
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            weigh(scores[i], tile, i);
#pragma unroll 1
        for (int done = 0; done < TILE_KEYS; done += SIDE) {
            of_v.stage(shared.stage, values, plan.v_type);
            __syncthreads();
            load(done + SIDE);
            add_products(sums, shared.weights + done, shared.stage);
            __syncthreads();
        }
    }

    /* False if it wrote a result that is not finite. */
    DEVICE bool finish(int i) {
        bool finite = true;
        const Carried<Real, FEATURES> high = carried[i];
        const Real kept = weight_of(high.row_max, row_max[i]);
        total[i] += high.total * kept;
        EACH (j, FEATURES)
            sums[i][j] += high.sums[j] * kept;
        const Real whole = across_row(total[i], [](Real a, Real b) { return a + b; });
        if (own_row(i) >= head.rows())
            return true;
        const Row<int64_t> row = head.row(own_row(i));
        const bool leads = first_feature + column_of(0) == 0;
        Real *partial = args.partials ? head.template partial<Real>(own_row(i), part) : nullptr;
        const Real divisor = partial ? 0 : row.end(args, row_max[i], whole, leads);
        if (partial && leads) {
            partial[PARTIAL_MAX] = row_max[i];
            partial[PARTIAL_TOTAL] = whole;
        }
#pragma unroll
        for (int j = 0; j < FEATURES; j++) {
            const int64_t feature = first_feature + column_of(j);
            if (feature < args.plan.value_depth && partial)
                partial[PARTIAL_SUMS + feature] = sums[i][j];
            else if (feature < args.plan.value_depth)
                finite &= row.put(args, feature, result_of(args, sums[i][j], divisor));
        }
        return finite;
    }

    /* A warp has the rows of its two halves. */
    DEVICE void recompute() const {
        const int64_t first = first_row + threadIdx.x / 32 * 2 * ROWS;
#pragma unroll 1
        for (int64_t row = first; row < min(first + 2 * ROWS, head.rows()); row++)
            recompute_row(head, head.row(row), first_feature,
                          min(first_feature + SIDE * FEATURES, args.plan.value_depth));
    }

    DEVICE void run() {
        start();
        for (auto tile = tiles.from(args, tiles.start(part)); tile.first < tiles.end;) {
#pragma unroll 1
            for (int done = 0; done < RUN_TILES && tile.first < tiles.end; done++) {
                attend(tile);
                tile = tiles.from(args, tile.first + tiles.stride);
            }
            if (tile.first < tiles.end)
                EACH (i, ROWS)
                    carry_row(i);
        }
        bool finite = true;
        EACH (i, ROWS)
            finite &= finish(i);
        if (!__all_sync(~0U, finite))
            recompute();
    }
};

template <class Real, int ROWS, int FEATURES> DEVICE void attend_all(const attention_args &args) {
    const opdock_attention_cut &cut = args.cut;
    Carried<Real, FEATURES> local[ROWS], *carried = local;
    asm("" : "+l"(carried)); /* so that it stays out of registers */
    await_previous_kernel();
    for (int64_t index = blockIdx.x; index < cut.groups; index += gridDim.x) {
        const int64_t rows = index / cut.slices / cut.parts;
        const auto place = place_block(args, rows / cut.blocks, rows % cut.blocks, SIDE * ROWS);
        if (place.block < 0)
            continue;
        Block<Real, ROWS, FEATURES>{
            args,
            *reinterpret_cast<Shared<Real, ROWS, FEATURES> *>(dynamic_shared()),
            carried,
            {args, place.batch, place.key_head},
            place.block * SIDE * ROWS,
            index % cut.slices * SIDE * FEATURES,
            index / cut.slices % cut.parts}
            .run();
        __syncthreads();
    }
    if (args.plan.ragged)
        clear_padding(args);
}

bool is_plain(const opdock_attention_plan &plan) {
    return plan.type == OPDOCK_F32 && plan.k_type == OPDOCK_F32 && plan.v_type == OPDOCK_F32 &&
           !plan.paged && plan.softcap == 0;
}

/* Tells the compiler so, which spares such a call the branches on its types. */
DEVICE attention_args as_plain(attention_args args) {
    args.plan.type = args.plan.k_type = args.plan.v_type = OPDOCK_F32;
    args.plan.paged = false;
    args.plan.softcap = 0;
    return args;
}

template <class Real, int ROWS, int FEATURES, bool PLAIN>
__global__ void __launch_bounds__(SIDE *SIDE, sizeof(Real) == 8 ? 1 : 2)
    general(const __grid_constant__ attention_args args) {
    if constexpr (PLAIN)
        attend_all<Real, ROWS, FEATURES>(as_plain(args));
    else
        attend_all<Real, ROWS, FEATURES>(args);
}

template <class Real, int ROWS, int FEATURES>
attention_kernel kernel_of(const opdock_attention_plan &plan) {
    constexpr bool HAS_PLAIN = sizeof(Real) == 4 && ROWS > 1;
    return {reinterpret_cast<const void *>(is_plain(plan)
                                               ? &general<Real, ROWS, FEATURES, HAS_PLAIN>
                                               : &general<Real, ROWS, FEATURES, false>),
            SIDE * ROWS,
            SIDE * FEATURES,
            TILE_KEYS,
            SIDE * SIDE,
            sizeof(Shared<Real, ROWS, FEATURES>),
            4};
}

template <class Real> attention_kernel kernel_for(const opdock_attention_plan &plan) {
    const int64_t queries = plan.ragged ? divide_up(plan.queries, plan.batches) : plan.queries;
    if (plan.group * queries <= 2 * SIDE)
        return kernel_of<Real, 1, 8>(plan);
    return plan.value_depth <= 4 * SIDE ? kernel_of<Real, 4, 4>(plan) : kernel_of<Real, 4, 8>(plan);
}

} // namespace

attention_kernel general_kernel_for(const attention_args *args, const opdock_job *) {
    return needs_f64(&args->plan) ? kernel_for<double>(args->plan) : kernel_for<float>(args->plan);
}
