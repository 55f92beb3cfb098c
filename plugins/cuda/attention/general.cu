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
#include "recompute.cuh"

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

    /* Zeros stand for what lies past `depths` or `lines`, which is never read. */
    template <class T, int COUNT>
    DEVICE void load(T (&held)[COUNT], const char *at, int64_t depth_step, int64_t line_step,
                     int64_t depths, int64_t lines) const {
        at += depth * depth_step + line * line_step;
#pragma unroll
        for (int i = 0; i < COUNT; i++, at += SIDE * line_step)
            held[i] = depth < depths && line + i * SIDE < lines ? *reinterpret_cast<const T *>(at)
                                                                : static_cast<T>(0.F);
    }

    template <class Real, int PITCH, class T, int COUNT>
    DEVICE void stage(Real (&to)[SIDE][PITCH], const T (&held)[COUNT]) const {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            to[depth][line + i * SIDE] = static_cast<Real>(held[i]);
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

template <class T, int ROWS, int FEATURES> struct Block {
    using Real = RealFor<T>;

    const attention_args &args;
    Shared<Real, ROWS, FEATURES> &shared;
    Carried<Real, FEATURES> *carried; /* for each row */
    const Head head;
    const int64_t first_row, first_feature, part;
    int64_t end = 0; /* of its keys */
    int64_t loaded_rows[ROWS] = {}, mask_rows[ROWS] = {}, seen[ROWS] = {};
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
        const int64_t valid = valid_keys(args, head.batch);
        const int64_t last_row = min(first_row + SIDE * ROWS, head.rows()) - 1;
        const Loader of_q(plan.q.column, plan.q.row);
        end = min(opdock_seen_keys(&plan, valid, last_row / plan.group),
                  (part + 1) * args.cut.part_keys);
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
            const int64_t row = min(own_row(i), last_row);
            loaded_rows[i] =
                head.row_start(plan.q, min(first_row + of_q.line + i * SIDE, last_row));
            mask_rows[i] = head.row_start(plan.mask, row);
            seen[i] = opdock_seen_keys(&plan, valid, row / plan.group);
            row_max[i] = HIDDEN;
            carried[i] = {{}, 0, HIDDEN};
        }
    }

    DEVICE void score(Real (&scores)[ROWS][KEYS], int64_t first) {
        const opdock_attention_plan &plan = args.plan;
        const Loader of_q(plan.q.column, plan.q.row);
        const Loader of_k(plan.k.column, plan.k.row);
        const char *tile = args.k + head.start(plan.k) + first * plan.k.row;
        T queries[ROWS];
        T keys[KEYS];
        const auto load = [&](int64_t done) {
            const char *at = args.q + (done + of_q.depth) * plan.q.column;
#pragma unroll
            for (int i = 0; i < ROWS; i++)
                queries[i] = done + of_q.depth < plan.depth
                                 ? *reinterpret_cast<const T *>(at + loaded_rows[i])
                                 : static_cast<T>(0.F);
            of_k.load(keys, tile + done * plan.k.column, plan.k.column, plan.k.row,
                      plan.depth - done, end - first);
        };
        load(0);
        for (int64_t done = 0; done < plan.depth; done += SIDE) {
            of_q.stage(shared.queries, queries);
            of_k.stage(shared.stage, keys);
            __syncthreads();
            load(done + SIDE);
            add_products(scores, shared.queries, shared.stage);
            __syncthreads();
        }
    }

    DEVICE void weigh(Real (&scores)[KEYS], int64_t first, int i) {
        Real top = HIDDEN;
#pragma unroll
        for (int j = 0; j < KEYS; j++) {
            const int64_t key = first + column_of(j);
            scores[j] = key < seen[i] ? scores[j] * static_cast<Real>(args.plan.scale) : HIDDEN;
            if (args.mask && key < seen[i])
                scores[j] =
                    masked(scores[j], args.mask + mask_rows[i] + key * args.plan.mask.column,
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

    DEVICE void attend(int64_t first) {
        const opdock_heads &v = args.plan.v;
        const Loader of_v(v.row, v.column);
        const char *slice = args.v + head.start(v) + first_feature * v.column;
        Real scores[ROWS][KEYS] = {};
        T values[FEATURES];
        const auto load = [&](int done) {
            of_v.load(values, slice + (first + done) * v.row, v.row, v.column,
                      min(end - first, int64_t{TILE_KEYS}) - done,
                      args.plan.value_depth - first_feature);
        };
        score(scores, first);
        load(0);
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            weigh(scores[i], first, i);
#pragma unroll 1
        for (int done = 0; done < TILE_KEYS; done += SIDE) {
            of_v.stage(shared.stage, values);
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
        const int64_t row_start = head.row_start(args.plan.out, own_row(i));
        Real *partial = args.partials ? partial_of<Real>(args, head, own_row(i), part) : nullptr;
        if (partial && first_feature + column_of(0) == 0) {
            partial[PARTIAL_MAX] = row_max[i];
            partial[PARTIAL_TOTAL] = whole;
        }
#pragma unroll
        for (int j = 0; j < FEATURES; j++) {
            const int64_t feature = first_feature + column_of(j);
            if (feature < args.plan.value_depth && partial)
                partial[PARTIAL_SUMS + feature] = sums[i][j];
            else if (feature < args.plan.value_depth)
                finite &= put_result<T>(args, row_start, feature, sums[i][j], whole);
        }
        return finite;
    }

    /* A warp has the rows of its two halves. */
    DEVICE void recompute() const {
        const int64_t first = first_row + threadIdx.x / 32 * 2 * ROWS;
#pragma unroll 1
        for (int64_t row = first; row < min(first + 2 * ROWS, head.rows()); row++)
            recompute_row<T>(args, head, row, first_feature,
                             min(first_feature + SIDE * FEATURES, args.plan.value_depth));
    }
};

/* A head's last blocks go first, as under a causal mask they take longest. */
template <class T, int ROWS, int FEATURES>
__global__ void __launch_bounds__(SIDE *SIDE, sizeof(T) == 8 ? 1 : 2)
    general(const __grid_constant__ attention_args args) {
    extern __shared__ uint4 room[];
    const opdock_attention_cut &cut = args.cut;
    Carried<RealFor<T>, FEATURES> local[ROWS], *carried = local;
    asm("" : "+l"(carried)); /* so that it stays out of registers */
    await_previous_kernel();
    for (int64_t index = blockIdx.x; index < cut.groups; index += gridDim.x) {
        const int64_t rows = index / cut.slices / cut.parts;
        Block<T, ROWS, FEATURES> block{
            args,
            *reinterpret_cast<Shared<RealFor<T>, ROWS, FEATURES> *>(room),
            carried,
            Head(args.plan, rows / cut.blocks),
            (cut.blocks - 1 - rows % cut.blocks) * SIDE * ROWS,
            index % cut.slices * SIDE * FEATURES,
            index / cut.slices % cut.parts};
        block.start();
        for (int64_t first = block.part * cut.part_keys; first < block.end;) {
#pragma unroll 1
            for (int tile = 0; tile < RUN_TILES && first < block.end; tile++, first += TILE_KEYS)
                block.attend(first);
            if (first < block.end)
                EACH (i, ROWS)
                    block.carry_row(i);
        }
        bool finite = true;
        EACH (i, ROWS)
            finite &= block.finish(i);
        if (!__all_sync(~0U, finite))
            block.recompute();
    }
}

template <class T, int ROWS, int FEATURES> attention_kernel kernel_of() {
    return {reinterpret_cast<const void *>(&general<T, ROWS, FEATURES>),
            SIDE * ROWS,
            SIDE * FEATURES,
            TILE_KEYS,
            SIDE * SIDE,
            sizeof(Shared<RealFor<T>, ROWS, FEATURES>),
            4};
}

} // namespace

attention_kernel general_kernel_for(const attention_args *args, const opdock_job *) {
    const opdock_attention_plan *plan = &args->plan;
    return with_float_type(plan->type, [&](auto element) {
        using T = decltype(element);
        if (plan->group * plan->queries <= 2 * SIDE)
            return kernel_of<T, 1, 8>();
        return plan->value_depth <= 4 * SIDE ? kernel_of<T, 4, 4>() : kernel_of<T, 4, 8>();
    });
}
