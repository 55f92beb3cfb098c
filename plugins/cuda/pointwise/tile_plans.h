/* The tiled kernel's layout conversions. The build plans each one (emit_plans.c), and writes the
 * parts that the kernel and its launch need to planned.h. */
#ifndef OPDOCK_CUDA_TILE_PLANS_H
#define OPDOCK_CUDA_TILE_PLANS_H

#include <opdock/sdk/tiling.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { COLUMNS = OPDOCK_COLUMNS, ROWS = OPDOCK_ROWS };
enum { SMALL_TILE_WARPS_LOG2 = 2, LARGE_TILE_WARPS_LOG2 = 4 };
enum { TILE_THREAD_BITS = 9, TILE_REGISTER_BITS = 6, MAX_TILE_PACKS = OPDOCK_MOST_TILE_PACKS };

/* How a tile is read from shared memory. The last two are for plain transposes only: their read is
 * widened by exchanges between lanes, or made straight in the destination layout. */
enum tile_read { READ_WIDE, READ_EXCHANGED, READ_STRAIGHT };

struct tile_kind {
    int size, pack; /* bytes in an element, and elements in a pack */
    enum tile_read read;
    int columns_log2;
    int warps_log2;
};

/* What each bit of a thread's index adds to its position in the tile, as column | row << 16. */
struct tile_places {
    uint32_t source[TILE_THREAD_BITS], destination[TILE_THREAD_BITS];
    uint32_t source_step, destination_step; /* from pack to pack */
};

/* What each bit of a thread's or a vector's index XORs into its offset in shared memory. */
struct tile_offsets {
    uint32_t thread[TILE_THREAD_BITS]; /* write | read << 16 */
    uint32_t write[TILE_REGISTER_BITS], read[TILE_REGISTER_BITS];
};

struct tile_plan {
    struct tile_kind kind;
    int rows_log2, shared_bytes;
    struct tile_places places;
    struct tile_offsets offsets;
};

static inline opdock_tile tile_of(struct tile_kind kind) {
    const opdock_tile tile = {kind.size, kind.pack, kind.warps_log2, kind.columns_log2,
                              kind.read != READ_WIDE};
    return tile;
}

static inline opdock_conversion_request tile_request(const opdock_simt *device,
                                                     struct tile_kind kind) {
    opdock_conversion_request request = opdock_tile_request(device, tile_of(kind));
    request.straight = kind.read == READ_STRAIGHT;
    return request;
}

#ifdef __cplusplus
}
#endif
#endif
