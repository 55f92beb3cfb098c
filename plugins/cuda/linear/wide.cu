/* linear for many tokens on Hopper, where no library can run it: with quantised weights, or with
 * ids.
 *
 * It streams and decodes weights as skinny does, and multiplies with wgmma. A block takes 128
 * tokens. A warp's stage is two chunks: one of each of two tiles, or if that would make too few
 * blocks, two of one tile. It decodes one chunk while the tensor cores multiply the other, and they
 * read x from shared memory themselves. They need it in the order that a lane holds a chunk in, so
 * a small kernel first writes it that way, and rounds it if it is f32. */
#include "attention/hopper_ptx.cuh"
#include "skinny_finish.cuh"
#include "skinny_ring.cuh"

namespace {

/* Piece j of a chunk's line has the jth pair of each of a quad's lanes. */
template <class T>
__global__ void __launch_bounds__(SKINNY_THREADS)
    arrange(const __grid_constant__ arrange_args args) {
    const operand &x = args.x;
    const int64_t index = int64_t{blockIdx.x} * SKINNY_THREADS + threadIdx.x;
    const int64_t row = index / args.row_pieces;
    const int piece = static_cast<int>(index - row * args.row_pieces);
    admit_next_kernel();
    await_previous_kernel();
    if (index >= args.pieces)
        return;
    Pack<uint32_t, 4> pairs;
    EACH (quad_lane, 4) {
        const int k = piece / 8 * CHUNK_DEPTH + quad_lane * LANE_DEPTH + piece % 8 * 2;
        const char *at = x.first + row * x.row_stride + k * x.column_stride;
        const auto element = [&](int i) {
            return k + i < args.depth ? load_float<float>(at + i * x.column_stride, x.type) : 0;
        };
        if (x.in_quads && x.type == TYPE_OF<T>)
            pairs.at[quad_lane] = k < args.depth ? load_at<uint32_t>(at) : 0;
        else
            pairs.at[quad_lane] = pack_pair<T>(element(0), element(1));
    }
    store_at(args.to + 16 * index, pairs);
}

[[maybe_unused]] constexpr int OCTETS = WIDE_TOKENS / 8, X_BYTES = WIDE_TOKENS * LINE_BYTES;
constexpr int PRODUCERS = 4, THREADS = SKINNY_THREADS + 32 * PRODUCERS;

template <class T, coding CODING, int TILES> struct Wide {
    static constexpr int CHUNKS = 2 / TILES;
    using Tile = TileOf<T, CODING, CHUNKS>;

    const Share &share;
    const skinny_args &args = share.args;
    const skinny_memory &memory = args.memory;
    const int chunks = static_cast<int>(args.weights->chunks);
    const int stages =
        min(args.cut.stages, (chunks + CHUNKS - 1) / CHUNKS - share.part * args.cut.stages);
    /* Has a slot of x for each of the ring's. */
    char *const window = share.shared + memory.x_start +
                         (-(shared_address(share.shared) + memory.x_start) & (WIDE_ALIGNMENT - 1));

    /* The first stage's weights are asked for before x is there. */
    DEVICE void produce() const {
        Producer<CODING, TILES, CHUNKS, PRODUCERS, false> producer(share, stages);
        XProducer<PRODUCERS, WIDE_TOKENS> x(share, producer.stage_depth, stages);
        const uint32_t x_start =
            shared_address(window) + x.line * LINE_BYTES + 16 * (x.piece ^ x.line % 8);
        if (!args.constant)
            await_previous_kernel();
#pragma unroll 1
        while (producer.has_more()) {
            producer.await_empty();
            producer.fetch_weights();
            await_previous_kernel();
            x.template fetch<CHUNKS>(x_start + producer.cursor.slot * CHUNKS * X_BYTES, LINE_BYTES,
                                     X_BYTES, 0, chunks * CHUNK_DEPTH);
            producer.hand_over();
            x.advance();
        }
        producer.end();
    }

    /* Starts a chunk's products, with the chunk of x at `x`. Those that last read `left` must have
     * ended. */
    static DEVICE void multiply_chunk(Strip<WIDE_TOKENS> &sums, uint32_t (&left)[4][4],
                                      Matrix<WIDE_TOKENS> x) {
        EACH (step, 4)
            EACH (j, 4)
                pin(left[step][j]);
        open_products();
        EACH (step, 4)
            multiply_async<T, WIDE_TOKENS, true, false>(sums, left[step], x.across(step));
        close_products();
    }

    DEVICE void consume() const {
        const Tile tile(args);
        await_previous_kernel();
        const int warp = threadIdx.x / 32, own_tiles = kept(warp * TILES * memory.tile_bytes);
        Strip<WIDE_TOKENS> sums[2] = {};
        uint32_t left[2][4][4];
        EACH (i, 2)
            pin<WIDE_TOKENS>(sums[i]);
        Cursor cursor(share);
        int stage = 0, last_slot = 0;
#pragma unroll 1
        do { /* with a path around it, the compiler would wait for each product in turn */
            const char *own = share.shared + cursor.slot * memory.slot_bytes + own_tiles;
            const char *x = window + cursor.slot * CHUNKS * X_BYTES;
            cursor.await_full();
            publish_stores();
            typename Tile::Factors factors[TILES];
            EACH (i, TILES)
                factors[i] = tile.factors(args, own + i * memory.tile_bytes);
            EACH (i, 2) {
                tile.decode(left[i], own + i % TILES * memory.tile_bytes, i / TILES,
                            factors[i % TILES]);
                multiply_chunk(sums[i], left[i], Matrix<WIDE_TOKENS>(x + i / TILES * X_BYTES));
                await_products<1, WIDE_TOKENS>(sums[1 - i]);
                if (i == 0)
                    arrive_if(stage > 0 && lane() == 0, cursor.empty(last_slot));
            }
            last_slot = cursor.slot;
            cursor.advance();
        } while (++stage < stages);
        EACH (i, 2)
            await_products<0, WIDE_TOKENS>(sums[i]);
        admit_next_kernel();
        if constexpr (TILES == 1)
            EACH (octet, OCTETS)
                EACH (i, 4)
                    sums[0][octet][i] += sums[1][octet][i];
        sync_first<SKINNY_THREADS>();
        EACH (i, TILES)
            put_sums<OCTETS>(share, warp * TILES + i, sums[i]);
        Finish<T, 4> finish(share);
        finish.load_first_terms();
        finish.run(tile.sums_by());
    }
};

template <class T, coding CODING, int TILES>
__global__ void __launch_bounds__(THREADS, 1) wide(const __grid_constant__ skinny_args args) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    const Share share(args);
    if (share.is_empty())
        return;
    Cursor{share}.start_barriers(32 * PRODUCERS);
    /* The shuffle tells the compiler that it is the same in all lanes. */
    if (__shfl_sync(~0U, threadIdx.x / 32, 0) < SKINNY_WARPS) {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 208;");
        Wide<T, CODING, TILES>{share}.consume();
    } else {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 88;");
        Wide<T, CODING, TILES>{share}.produce();
    }
#else
    (void)args;
    __trap(); /* the implementation is not available */
#endif
}

} // namespace

const void *arrange_kernel(opdock_type type) {
    return with_half_type(type, [](auto element) {
        return reinterpret_cast<const void *>(&arrange<decltype(element)>);
    });
}

/* A dense stage is one chunk, so it has two tiles. */
skinny_kernel wide_kernel(coding which, opdock_type type, int32_t tiles) {
    tiles = which == ROW_MAJOR ? 2 : tiles;
    const void *function = with_half_type(type, [=](auto element) {
        using T = decltype(element);
        if (which == ROW_MAJOR)
            return reinterpret_cast<const void *>(&wide<T, ROW_MAJOR, 2>);
        return with_chunk_coding(which, [tiles](auto known) {
            constexpr coding CODING = decltype(known)::value;
            return tiles == 1 ? reinterpret_cast<const void *>(&wide<T, CODING, 1>)
                              : reinterpret_cast<const void *>(&wide<T, CODING, 2>);
        });
    });
    return {function, tiles, OCTETS, 2 / tiles, THREADS, false};
}
