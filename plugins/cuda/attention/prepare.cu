/* Runs before an attention kernel: summarises the mask, and clears the counter of work items.
 *
 * A block looks at what one block of rows has of the mask in one tile of keys. It stops once it
 * knows that the tile is neither hidden nor clear, so a mask with nothing to skip is hardly
 * read. */
#include "rows.cuh"

namespace {

template <class Bits> DEVICE int kind_of(Bits bits, opdock_type type) {
    if constexpr (sizeof(Bits) == 1) {
        return bits ? TILE_CLEAR : TILE_HIDDEN;
    } else {
        const uint64_t minus_infinity = sizeof(Bits) == 8    ? 0xFFFULL << 52
                                        : sizeof(Bits) == 4  ? 0xFF800000
                                        : type == OPDOCK_F16 ? 0xFC00
                                                             : 0xFF80;
        const bool zero = !static_cast<Bits>(bits << 1);
        return bits == minus_infinity ? TILE_HIDDEN : zero ? TILE_CLEAR : TILE_MASKED;
    }
}

template <class Bits> DEVICE int summarise(const prepare_args &prepare, int64_t cell) {
    const attention_args &args = prepare.base;
    const opdock_heads &mask = args.plan.mask;
    const int64_t first_row = cell / prepare.tiles % prepare.blocks * prepare.block_rows;
    const int64_t head = cell / prepare.tiles / prepare.blocks;
    const int64_t first_query = first_row / prepare.group;
    const int64_t end_query =
        min((first_row + prepare.block_rows - 1) / prepare.group + 1, args.plan.queries);
    const int queries = mask.row ? static_cast<int>(end_query - first_query) : 1;
    const int64_t first_key = cell % prepare.tiles * prepare.tile_keys;
    const int keys = static_cast<int>(min(args.plan.keys - first_key, int64_t{prepare.tile_keys}));
    const char *at = args.mask + head / prepare.heads * mask.batch +
                     head % prepare.heads * prepare.group * mask.head + first_query * mask.row +
                     first_key * mask.column;
    int kind = 0;
    for (int64_t member = 0; member < (mask.head ? prepare.group : 1); member++) {
#pragma unroll 1
        for (int done = 0; done < queries * PREPARE_KEYS && kind != TILE_MASKED;
             done += blockDim.x * PREPARE_LOADS) {
            Bits bits[PREPARE_LOADS];
            EACH (i, PREPARE_LOADS) {
                const uint32_t element = done + threadIdx.x + i * blockDim.x;
                const uint32_t query = min(element / PREPARE_KEYS, queries - 1);
                const uint32_t key = min(element % PREPARE_KEYS, keys - 1);
                bits[i] =
                    load_at<Bits>(at + member * mask.head + query * mask.row + key * mask.column);
            }
            __syncwarp(); /* or the compiler would wait for each load in turn */
            EACH (i, PREPARE_LOADS)
                kind |= kind_of(bits[i], args.mask_type);
            const bool some_hidden = __syncthreads_or(kind & TILE_HIDDEN);
            const bool some_clear = __syncthreads_or(kind & TILE_CLEAR);
            kind = some_hidden * TILE_HIDDEN | some_clear * TILE_CLEAR;
        }
    }
    return kind;
}

template <class Bits>
__global__ void __launch_bounds__(PREPARE_THREADS, 2)
    prepare_attention(const __grid_constant__ prepare_args prepare) {
    await_previous_kernel();
    admit_next_kernel();
    if (prepare.counter && blockIdx.x == 0 && threadIdx.x == 0)
        *prepare.counter = 0;
    for (int64_t cell = blockIdx.x; cell < prepare.cells; cell += gridDim.x) {
        const int kind = summarise<Bits>(prepare, cell);
        if (threadIdx.x == 0)
            prepare.base.summary.tiles[cell] = static_cast<uint8_t>(kind);
    }
}

} // namespace

const void *prepare_kernel(opdock_type mask_type) {
    switch (opdock_type_size(mask_type)) {
    case 1: return reinterpret_cast<const void *>(&prepare_attention<uint8_t>);
    case 2: return reinterpret_cast<const void *>(&prepare_attention<uint16_t>);
    case 4: return reinterpret_cast<const void *>(&prepare_attention<uint32_t>);
    default: return reinterpret_cast<const void *>(&prepare_attention<uint64_t>);
    }
}
