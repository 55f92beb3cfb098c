/* Attention on the tensor cores of compute capability 8.0, for any strides and masks.
 *
 * A block keeps its rows of Q in shared memory, with one tile of K and one of V, each of which is
 * copied while the other is used. Each warp has STRIPS strips of rows, whose scores and sums stay
 * in registers. Features are padded with zeros to WIDTH, and products skip what is only padding. V
 * keeps its own order in shared memory, and ldmatrix turns it or not. */
#pragma once

#include "mask.cuh"
#include "recompute.cuh"
#include "softmax.cuh"
#include "source.cuh"

#include <algorithm>

constexpr int KEYS = 64; /* of a tile */

template <class T, int WIDTH, int WARPS, int STRIPS> struct Warps {
    static constexpr int THREADS = 32 * WARPS;
    static constexpr int ROWS = WARPS * STRIPS * STRIP;
    static constexpr int CHUNKS = WIDTH / CHUNK;
    static constexpr int SKIPPED = 2; /* squares of padding that are worth a branch */

    struct Shared {
        char q[ROWS * WIDTH * 2], k[KEYS * WIDTH * 2], v[KEYS * WIDTH * 2];
    }; /* and then the mask */

    const attention_args &args;
    Shared &shared;
    /* A head's last blocks go first, as under a causal mask they take longest. */
    const uint32_t blocks = args.cut.blocks, parts = args.cut.parts;
    const Head head{args.plan, blockIdx.x / blocks / parts};
    const int first_row = (blocks - 1 - blockIdx.x % blocks) * ROWS;
    const int part = blockIdx.x / blocks % parts;
    int end = 0; /* of its keys */
    int seen[STRIPS][2] = {};
    MaskStrip<T, KEYS> masks[STRIPS] = {};
    Softmax softmax[STRIPS] = {};
    Strip<WIDTH> sums[STRIPS] = {};

    static __host__ __device__ int shared_bytes(const attention_args &args) {
        return sizeof(Shared) + (args.mask ? ROWS * mask_pitch(KEYS, args.mask_bytes) : 0);
    }

    /* Among these warps'. */
    static DEVICE int strip_index(int strip) {
        return threadIdx.x % THREADS / 32 * STRIPS + strip;
    }

    DEVICE char *mask_room(int strip) const {
        return reinterpret_cast<char *>(&shared + 1) +
               strip_index(strip) * STRIP * mask_pitch(KEYS, args.mask_bytes);
    }

    /* Calls `visit` with each of this thread's chunks of the warp's rows: where it lies in shared
     * memory and in the tensor, and how many of its elements exist. */
    template <class Visit>
    DEVICE void each_chunk(const opdock_heads &of, int64_t features, Visit visit) const {
        const int chunk = lane() % CHUNKS;
        const int count = min(max(static_cast<int>(features) - chunk * CHUNK, 0), CHUNK);
#pragma unroll 1
        for (int own = lane() / CHUNKS; own < STRIPS * STRIP; own += 32 / CHUNKS) {
            const int line = strip_index(0) * STRIP + own;
            const bool exists = first_row + line < head.rows();
            visit(shared.q + chunk_offset<ROWS>(line, chunk),
                  exists ? head.row_start(of, first_row + line) + chunk * CHUNK * of.column : 0,
                  exists ? count : 0);
        }
    }

    DEVICE void start(int first) {
        const opdock_attention_plan &plan = args.plan;
        const int64_t valid = valid_keys(args, head.batch);
        const int last_row = min(first_row + ROWS, static_cast<int>(head.rows())) - 1;
        const int group = static_cast<int>(plan.group);
        end = static_cast<int>(
            min(opdock_seen_keys(&plan, valid, last_row / group), first + args.cut.part_keys));
        EACH (strip, STRIPS)
            EACH (half, 2) {
                const int row =
                    min(first_row + strip_index(strip) * STRIP + own_row(half), last_row);
                seen[strip][half] = static_cast<int>(opdock_seen_keys(&plan, valid, row / group));
                if (args.mask)
                    masks[strip].rows[half] = args.mask + head.row_start(plan.mask, row);
            }
        if (args.mask)
            EACH (strip, STRIPS)
                masks[strip].share_lines();
    }

    DEVICE void fetch_queries() const {
        const opdock_attention_plan &plan = args.plan;
        each_chunk(plan.q, plan.depth, [&](char *to, int64_t offset, int count) {
            if (args.aligned_q)
                copy_chunk(shared_address(to), args.q + offset, 2 * count);
            else
                gather_chunk(to, args.q + offset, plan.q.column, count);
        });
    }

    DEVICE void fetch_keys(int first) {
        const opdock_heads &k = args.plan.k;
        if (first >= end)
            return;
        Source{args.k + head.start(k) + first * k.row, k.row,         k.column, end - first,
               static_cast<int>(args.plan.depth),      args.aligned_k}
            .fill<KEYS, WIDTH, THREADS>(shared.k);
        if (LIKELY(!args.mask))
            return;
        EACH (strip, STRIPS)
            if (args.mask_gathered)
                masks[strip].gather(args, mask_room(strip), first, end - first);
            else
                masks[strip].copy(args, mask_room(strip), first, end - first);
    }

    DEVICE void fetch_values(int first) {
        const opdock_heads &v = args.plan.v;
        const char *start = args.v + head.start(v) + first * v.row;
        const int features = static_cast<int>(args.plan.value_depth);
        if (first >= end)
            return;
        if (args.v_transposed)
            Source{start, v.column, v.row, features, end - first, args.aligned_v}
                .fill<WIDTH, KEYS, THREADS>(shared.v);
        else
            Source{start, v.row, v.column, end - first, features, args.aligned_v}
                .fill<KEYS, WIDTH, THREADS>(shared.v);
    }

    /* Refills the tile that has just been used, and waits for the other. A lone warp needs no
     * barrier first, and so keeps both on their way. */
    template <class Fetch> static DEVICE void exchange(Fetch fetch) {
        if constexpr (WARPS > 1) {
            await_copies<0>();
            __syncthreads();
        } else {
            __syncwarp();
        }
        fetch();
        close_copies();
        if constexpr (WARPS == 1) {
            await_copies<1>();
            __syncwarp();
        }
    }

    DEVICE void score(Strip<KEYS> (&scores)[STRIPS]) const {
        EACH (step, WIDTH / STRIP) {
            if (step && step % SKIPPED == 0 && step * STRIP >= args.plan.depth)
                break;
            uint32_t queries[STRIPS][4];
            EACH (strip, STRIPS)
                load_square(queries[strip],
                            shared_address(shared.q) +
                                square_offset<ROWS, true>(strip_index(strip), step));
            EACH (j, KEYS / STRIP) {
                uint32_t keys[4];
                load_square(keys, shared_address(shared.k) + square_offset<KEYS, false>(j, step));
                EACH (strip, STRIPS)
                    EACH (i, 2)
                        multiply<T>(scores[strip][2 * j + i], queries[strip], keys[2 * i],
                                    keys[2 * i + 1]);
            }
        }
    }

    DEVICE void adjust(Strip<KEYS> &scores, int strip) const {
        if (args.mask_bytes <= 1 && args.early_scale != 1)
            EACH (j, KEYS / CHUNK)
                EACH (i, 4)
                    scores[j][i] *= args.early_scale;
        if (args.mask_bytes == 1)
            masks[strip].template apply<uint8_t>(args, mask_room(strip), scores);
        else if (args.mask_bytes == 2)
            masks[strip].template apply<T>(args, mask_room(strip), scores);
        else if (args.mask_bytes)
            masks[strip].template apply<float>(args, mask_room(strip), scores);
    }

    template <bool TRANSPOSED> DEVICE void add_values(const Operand<KEYS> (&weights)[STRIPS]) {
        const uint32_t tile = shared_address(shared.v);
        EACH (group, WIDTH / STRIP / SKIPPED) {
            if (group && group * SKIPPED * STRIP >= args.plan.value_depth)
                break;
            EACH (step, KEYS / STRIP)
                EACH (within, SKIPPED) {
                    const int j = group * SKIPPED + within;
                    uint32_t values[4];
                    if constexpr (TRANSPOSED)
                        load_square(values, tile + square_offset<WIDTH, false>(j, step));
                    else
                        load_square_turned(values, tile + square_offset<KEYS, true>(step, j));
                    EACH (strip, STRIPS)
                        EACH (i, 2)
                            multiply<T>(sums[strip][2 * j + i], weights[strip][step], values[2 * i],
                                        values[2 * i + 1]);
                }
        }
    }

    DEVICE void attend(int first, int next) {
        Strip<KEYS> scores[STRIPS] = {};
        Operand<KEYS> weights[STRIPS];
        exchange([&] { fetch_values(first); });
        score(scores);
        if (!LIKELY(!args.mask && args.early_scale == 1))
            EACH (strip, STRIPS)
                adjust(scores[strip], strip);
        EACH (strip, STRIPS) {
            hide_unseen<KEYS>(scores[strip], {seen[strip][0] - first, seen[strip][1] - first});
            softmax[strip]
                .template weigh<KEYS>(scores[strip], args.late_scale)
                .template apply<WIDTH>(sums[strip]);
            pack<T, KEYS>(weights[strip], scores[strip]);
        }
        exchange([&] { fetch_keys(next); });
        if (args.v_transposed)
            add_values<true>(weights);
        else
            add_values<false>(weights);
    }

    /* Of every `stride`th tile of the part, from its `tile`th on. */
    DEVICE void attend_all(int tile, int stride) {
        const int first_key = part * static_cast<int>(args.cut.part_keys);
        int first = first_key + tile * KEYS;
        await_previous_kernel();
        admit_next_kernel();
        start(first_key);
        fetch_keys(first);
        fetch_queries();
        close_copies();
        for (; first < end; first += stride * KEYS)
            attend(first, first + stride * KEYS);
        await_copies<0>(); /* Q's, if there was no key */
    }

    DEVICE void leave_partials() const {
        EACH (strip, STRIPS)
            EACH (half, 2) {
                const int row = first_row + strip_index(strip) * STRIP + own_row(half);
                softmax[strip].template leave<WIDTH>(
                    args, row < head.rows() ? partial_of<float>(args, head, row, part) : nullptr,
                    sums[strip], half);
            }
    }

    /* By way of the warp's rows of Q, so that each store is a whole chunk. */
    DEVICE void put_results() const {
        const opdock_heads &out = args.plan.out;
        bool finite = true;
        __syncwarp();
        EACH (strip, STRIPS) {
            Operand<WIDTH> results;
            finite &= softmax[strip].template divide<T, WIDTH>(results, sums[strip]);
            EACH (j, CHUNKS)
                EACH (half, 2) {
                    char *chunk = shared.q +
                                  chunk_offset<ROWS>(strip_index(strip) * STRIP + own_row(half), j);
                    reinterpret_cast<uint32_t *>(chunk)[lane() % 4] =
                        results[j / 2][j % 2 * 2 + half];
                }
        }
        __syncwarp();
        each_chunk(out, args.plan.value_depth, [&](const char *from, int64_t offset, int count) {
            if (args.aligned_out && count == CHUNK)
                *reinterpret_cast<uint4 *>(args.out + offset) =
                    *reinterpret_cast<const uint4 *>(from);
            else
#pragma unroll 1
                for (int i = 0; i < count; i++)
                    *reinterpret_cast<uint16_t *>(args.out + offset + i * out.column) =
                        reinterpret_cast<const uint16_t *>(from)[i];
        });
        if (LIKELY(finite))
            return;
        const int first = first_row + strip_index(0) * STRIP;
#pragma unroll 1
        for (int row = first; row < first + STRIPS * STRIP && row < head.rows(); row++)
            recompute_row<T>(args, head, row, 0, args.plan.value_depth);
    }

    DEVICE void finish() const {
        if (args.partials)
            leave_partials();
        else
            put_results();
    }
};

/* Calls `choose` with a value of the type, and a constant for the width. */
template <class Choose> attention_kernel with_width(const attention_args *args, Choose choose) {
    const int64_t features = std::max(args->plan.depth, args->plan.value_depth);
    return with_half_type(args->plan.type, [&](auto element) {
        if (features <= 64)
            return choose(element, std::integral_constant<int, 64>{});
        if (features <= 128)
            return choose(element, std::integral_constant<int, 128>{});
        return choose(element, std::integral_constant<int, MMA_MAX_HEAD_DIM>{});
    });
}
