/* Decoding with the least latency, for calls that cannot fill the GPU, such as a batch of one.
 *
 * A cluster of blocks has up to 8 rows of one key head. Its warps take tiles of 16 keys by turns,
 * so a short cache takes each one tile, and they merge their results through shared memory. There
 * is no second kernel, and all that can be is done while the previous one still runs.
 *
 * Tiles go from L2 straight into the operands of the tensor cores. A dot product may take its
 * features in any order, so each thread loads whole chunks of Q and K. The second product is
 * transposed, V' P', so that its 8 columns are the rows and none of it is padding. */
#include "cluster.cuh"
#include "decode_merge.cuh"
#include "decode_prefetch.cuh"
#include "elements.cuh"
#include "widen.cuh"
#include "widths.cuh"

namespace {

constexpr int KEYS = CLUSTER_KEYS;

/* The keys of a tile that this thread has scores for, and loads of V. */
DEVICE int own_key(int i) {
    return i / 2 * CHUNK + own_column() + i % 2;
}

/* What must be known of a tile before it is fetched. It is loaded a tile ahead. */
struct Lookup {
    RawIndex page;
    Elements<float, 4> mask;
};

/* A PLAIN call has no mask, and only tensors of T. Its code is a third as long. */
template <class T, int WIDTH, bool PLAIN> struct Warp {
    static constexpr int K_CHUNKS = WIDTH / CHUNK / 4, V_CHUNKS = WIDTH / CHUNK / 8; /* of a key */

    /* Where a tile starts, which is NULL if there is nothing to read, and its part of the mask. */
    struct Tile {
        const char *k, *v;
        float bias[4];
    };

    const attention_args &args;
    const Unit unit;
    const int rows; /* of the unit */
    const Row<int> row;
    const bool fp8 = !PLAIN && args.fp8_tiles, masked = !PLAIN && args.mask;
    int own_begin = 0, own_end = 0; /* of the keys that this thread's row sees */
    int end = 0;                    /* of those that any row sees */
    uint4 queries[K_CHUNKS] = {}, keys[2][K_CHUNKS] = {}, values[4][V_CHUNKS] = {};
    float row_max = HIDDEN, total = 0;
    /* Features 2j and 2j + 1 of this thread's chunks of V, each for rows own_column() and the next.
     */
    float sums[4 * V_CHUNKS][4] = {};

    /* Returns the first key of the warp's first tile. */
    DEVICE int set_length(int64_t given, int turn) {
        const opdock_attention_plan &plan = args.plan;
        const opdock_attention_entry entry = {0, plan.queries, opdock_valid_keys(&plan, given)};
        const opdock_key_range own = opdock_visible_keys(&plan, entry, row.query);
        own_begin = static_cast<int>(own.first);
        own_end = static_cast<int>(own.end);
        end = __shfl_sync(~0U, own_end, 31);
        return (__shfl_sync(~0U, own_begin, 0) / KEYS + turn) * KEYS;
    }

    DEVICE Lookup look_up(int first, bool with_mask) const {
        const opdock_attention_plan &plan = args.plan;
        Lookup lookup = {};
        if (plan.paged)
            lookup.page = load_page_id(args, unit.batch, first);
        if (with_mask && masked) {
            const char *own = args.mask + row.start(plan.mask);
            lookup.mask.load(
                args.mask_type, [&](int i) { return first + own_key(i) < plan.keys; },
                [&](int i) { return own + (first + own_key(i)) * plan.mask.column; });
        }
        return lookup;
    }

    DEVICE Tile find(int first, const Lookup &lookup, bool with_mask) const {
        const opdock_attention_plan &plan = args.plan;
        const int page = plan.paged ? checked_page(args, lookup.page) : unit.batch;
        const int line = plan.paged ? row_in_page(args, first) : first;
        Tile tile = {};
        bool wanted = first < end && page >= 0;
        if (with_mask && masked) {
            if (args.mask_type == OPDOCK_BOOL)
                EACH (i, 4)
                    tile.bias[i] = lookup.mask.bits[i] ? 0 : HIDDEN;
            else
                lookup.mask.convert(args.mask_type,
                                    [&](int i, float bias) { tile.bias[i] = bias; });
            wanted &= __any_sync(~0U, tile.bias[0] != HIDDEN || tile.bias[1] != HIDDEN ||
                                          tile.bias[2] != HIDDEN || tile.bias[3] != HIDDEN);
        }
        if (wanted) {
            tile.k = line_start(args.k, plan.k, page, unit, line);
            tile.v = line_start(args.v, plan.v, page, unit, line);
        }
        return tile;
    }

    /* Into L2. */
    DEVICE void prefetch(int first, const Tile &tile) const {
        prefetch_run<WIDTH>(args.plan, tile.k, tile.v, fp8 ? 1 : 2, tile.k ? end - first : 0);
    }

    DEVICE void load_queries() {
        const opdock_attention_plan &plan = args.plan;
        const char *start = args.q + row.start(plan.q);
        const int features = static_cast<int>(plan.depth) - lane() % 4 * CHUNK;
        if (!PLAIN && plan.type == OPDOCK_F32) {
            float4 wide[K_CHUNKS][2] = {};
            EACH (c, K_CHUNKS)
                EACH (i, 2)
                    if (4 * c * CHUNK < features)
                        wide[c][i] = load_at<float4>(start + (4 * c + lane() % 4) * 32 + 16 * i);
            EACH (c, K_CHUNKS)
                queries[c] = {pack_pair<T>(wide[c][0].x, wide[c][0].y),
                              pack_pair<T>(wide[c][0].z, wide[c][0].w),
                              pack_pair<T>(wide[c][1].x, wide[c][1].y),
                              pack_pair<T>(wide[c][1].z, wide[c][1].w)};
        } else {
            EACH (c, K_CHUNKS)
                if (4 * c * CHUNK < features)
                    queries[c] = load_at<uint4>(start + (4 * c + lane() % 4) * 16);
        }
    }

    /* Loads every APARTth chunk of some keys, from this thread's `first` on. A chunk of fp8 fills
     * half its room until it is widened. */
    template <int SIZE, int APART, int LINES, int CHUNKS, class Key>
    DEVICE void load(uint4 (&to)[LINES][CHUNKS], const char *start, int64_t step, int64_t features,
                     int first, int lines, Key key) const {
        EACH (i, LINES) {
            const char *line = start + key(i) * step + first * CHUNK * SIZE;
            const int left = key(i) < lines ? static_cast<int>(features) - first * CHUNK : 0;
            EACH (c, CHUNKS) {
                to[i][c] = {};
                if (c * APART * CHUNK >= left)
                    continue;
                if constexpr (SIZE == 2) {
                    to[i][c] = load_at<uint4>(line + c * APART * 16);
                } else {
                    const auto eight = load_at<uint2>(line + c * APART * 8);
                    to[i][c] = {eight.x, eight.y, 0, 0};
                }
            }
        }
    }

    template <int LINES, int CHUNKS> DEVICE void widen_all(uint4 (&chunks)[LINES][CHUNKS]) const {
        const auto from = [&](opdock_type type) {
            EACH (i, LINES)
                EACH (c, CHUNKS)
                    chunks[i][c] = widen_chunk<T>({chunks[i][c].x, chunks[i][c].y}, type);
        };
        if (args.plan.k_type == OPDOCK_F8E4M3)
            from(OPDOCK_F8E4M3);
        else
            from(OPDOCK_F8E5M2);
    }

    /* Turns this thread's four scores into weights, and rescales the sums. */
    DEVICE void weigh(float (&scores)[4], int first, const Tile &tile) {
        const float rate = args.late_scale * LOG2_E;
        float top = row_max;
        EACH (i, 4) {
            const int key = first + own_key(i);
            const float score = args.capped ? quick_tanh(scores[i] * args.cap_scale) : scores[i];
            const bool seen = key >= own_begin && key < own_end && tile.bias[i] != HIDDEN;
            scores[i] = seen ? fmaf(score, args.early_scale, tile.bias[i]) : HIDDEN;
            top = fmaxf(top, scores[i]);
        }
        top = across_quad(top, fmaxf);
        const float base = top == HIDDEN ? 0 : top;
        const float kept = power_of_two((row_max - base) * rate);
        EACH (i, 4)
            scores[i] = power_of_two((scores[i] - base) * rate);
        row_max = top;
        total = total * kept + ((scores[0] + scores[1]) + (scores[2] + scores[3]));
        EACH (i, 2) {
            const float column_kept = __shfl_sync(~0U, kept, 4 * (own_column() + i));
            EACH (j, 4 * V_CHUNKS) {
                sums[j][i] *= column_kept;
                sums[j][2 + i] *= column_kept;
            }
        }
    }

    DEVICE void fetch(int first, const Tile &tile) {
        const opdock_attention_plan &plan = args.plan;
        const auto load_both = [&](auto bytes) {
            load<decltype(bytes)::value, 4>(keys, tile.k, plan.k.row, plan.depth, lane() % 4,
                                            end - first, [](int half) { return own_row(half); });
            load<decltype(bytes)::value, 8>(values, tile.v, plan.v.row, plan.value_depth,
                                            lane() / 4, end - first,
                                            [](int i) { return own_key(i); });
        };
        if (fp8)
            load_both(std::integral_constant<int, 1>{});
        else
            load_both(std::integral_constant<int, 2>{});
    }

    /* The upper rows of the left operand have the first half of a chunk of Q, and the lower rows
     * the second. Each half of K's chunk makes a product, of which the matching rows are kept. */
    DEVICE void attend(int first, const Tile &tile) {
        if (fp8) {
            widen_all(keys);
            widen_all(values);
        }
        float products[2][2][4] = {};
        EACH (c, K_CHUNKS)
            EACH (half, 2) {
                const uint4 q = queries[c], k = keys[half][c];
                multiply<T>(products[half][0], {q.x, q.z, q.y, q.w}, k.x, k.y);
                multiply<T>(products[half][1], {q.x, q.z, q.y, q.w}, k.z, k.w);
            }
        float scores[4];
        EACH (i, 4)
            scores[i] = products[i / 2][0][i % 2] + products[i / 2][1][2 + i % 2];
        weigh(scores, first, tile);
        const uint32_t upper = pack_pair<T>(scores[0], scores[1]);
        const uint32_t lower = pack_pair<T>(scores[2], scores[3]);
        EACH (j, 4 * V_CHUNKS) {
            uint32_t pairs[4]; /* of features, for each key */
            EACH (i, 4) {
                const uint4 chunk = values[i][j / 4];
                const uint32_t words[] = {chunk.x, chunk.y, chunk.z, chunk.w};
                pairs[i] = words[j % 4];
            }
            multiply<T>(
                sums[j],
                {__byte_perm(pairs[0], pairs[1], 0x5410), __byte_perm(pairs[0], pairs[1], 0x7632),
                 __byte_perm(pairs[2], pairs[3], 0x5410), __byte_perm(pairs[2], pairs[3], 0x7632)},
                upper, lower);
        }
    }

    DEVICE void hand_over(PartialRow<WIDTH> *to) const {
        const float whole = across_quad(total, [](float a, float b) { return a + b; });
        if (own_column() == 0)
            to[own_row(0)].max_and_total = {row_max, whole};
        EACH (i, 2)
            EACH (j, 2 * V_CHUNKS)
                if (own_column() + i < rows)
                    reinterpret_cast<float4 *>(
                        to[own_column() + i].sums)[j / 2 * 16 + lane() / 4 * 2 + j % 2] = {
                        sums[2 * j][i], sums[2 * j][2 + i], sums[2 * j + 1][i],
                        sums[2 * j + 1][2 + i]};
    }

    /* The previous kernel may yet change the length and the page ids, but seldom does. So they are
     * read early, past L1, and the first tile is prefetched. Once that kernel has ended, the tile
     * and Q are loaded while the guess is checked, which makes one trip to L2 in all. */
    DEVICE void run(int turn, int turns) {
        const opdock_attention_plan &plan = args.plan;
        const int stride = turns * KEYS;
        RawIndex given = load_length(args, unit.batch);
        int first = set_length(given.value(plan.long_lengths), turn);
        Lookup lookup = look_up(first, false), next = {};
        Tile tile = find(first, lookup, false);
        prefetch(first, tile);
        admit_next_kernel();
        await_previous_kernel(args);
#pragma unroll 1
        for (bool guessed = true, found = !masked;;) {
            if (tile.k && found)
                fetch(first, tile);
            if (guessed) {
                const RawIndex guesses[] = {given, lookup.page};
                given = load_length(args, unit.batch);
                lookup = look_up(first, true);
                next = look_up(first + stride, true);
                load_queries();
                if (!LIKELY(given == guesses[0])) {
                    first = set_length(given.value(plan.long_lengths), turn);
                    found = false;
                    continue;
                }
                guessed = false;
                if (!LIKELY(found && lookup.page == guesses[1])) {
                    tile = find(first, lookup, true);
                    found = true;
                    continue;
                }
            }
            const bool last = first + stride >= end;
            Tile after = {};
            if (!last) {
                after = find(first + stride, next, true);
                prefetch(first + stride, after);
                next = look_up(first + 2 * stride, true);
            }
            if (tile.k)
                attend(first, tile);
            if (last)
                return;
            tile = after;
            first += stride;
        }
    }
};

/* Each block merges its warps' rows into the first warp's. Block r % blocks then finishes row r. */
template <class T, int WIDTH, bool PLAIN>
__global__ void __maxnreg__(WIDTH <= 128 ? 224 : 255) /* what a block of skinny leaves */
    decode_cluster(const __grid_constant__ attention_args args) {
    using Partial = PartialRow<WIDTH>;
    /* The shuffle tells the compiler that it is the same in all lanes. */
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0), warps = blockDim.x / 32;
    const int blocks = static_cast<int>(args.cut.parts), rank = blockIdx.x & (blocks - 1);
    const int group = static_cast<int>(args.plan.group);
    const Unit unit = Unit::at(args, quotient(blockIdx.x, args.by_parts));
    const int first_row = unit.strip * CLUSTER_ROWS;
    const int rows = min(group * static_cast<int>(args.plan.queries) - first_row, CLUSTER_ROWS);
    const int index = first_row + min(own_row(0), rows - 1);
    auto *handed = reinterpret_cast<Partial *>(dynamic_shared());
    Warp<T, WIDTH, PLAIN> own{args, unit, rows,
                              Row<int>::of(args, unit.batch, unit.key_head, 0, index)};
    int row = rank + warp * blocks;
    Destination destination = Destination::of(args, unit, first_row + row);
    own.run(rank + blocks * warp, blocks * warps);
    own.hand_over(handed + warp * CLUSTER_ROWS);
    __syncthreads();
    const auto of_warps = [&](int which) {
        MergedRow<WIDTH> merged;
        merged.template add<CLUSTER_MAX_WARPS>(
            args, warps, [&](int other) { return handed + other * CLUSTER_ROWS + which; });
        return merged;
    };
    if (blocks > 1) {
#pragma unroll 1
        for (int each = warp; each < rows; each += warps) {
            const MergedRow<WIDTH> merged = of_warps(each);
            __syncwarp();
            merged.leave(handed[each]);
        }
        sync_cluster();
    }
#pragma unroll 1
    while (row < rows) {
        MergedRow<WIDTH> merged;
        if (blocks > 1)
            merged.template add<CLUSTER_MAX_BLOCKS>(
                args, blocks, [&](int other) { return in_cluster_block(handed + row, other); });
        else
            merged = of_warps(row);
        merged.put(args, destination);
        if ((row += warps * blocks) < rows)
            destination = Destination::of(args, unit, first_row + row);
    }
    if (blocks > 1)
        meet_cluster(); /* a block's shared memory ends with it */
}

} // namespace

attention_kernel decode_cluster_kernel_for(const attention_args *args) {
    const bool plain = !args->mask_bytes && !args->fp8_tiles && args->plan.type != OPDOCK_F32;
    return with_width(args, [&](auto element, auto width) {
        using T = decltype(element);
        constexpr int WIDTH = decltype(width)::value;
        constexpr bool HAS_PLAIN = WIDTH <= 128;
        return attention_kernel{
            reinterpret_cast<const void *>(plain ? &decode_cluster<T, WIDTH, HAS_PLAIN>
                                                 : &decode_cluster<T, WIDTH, false>),
            CLUSTER_ROWS,
            WIDTH,
            KEYS,
            32,
            CLUSTER_ROWS * sizeof(PartialRow<WIDTH>),
            1};
    });
}
