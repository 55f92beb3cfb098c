/* Times a block's first loads so that memory does not idle between two kernels.
 *
 * From a kernel's last load until the next one has x, some microseconds pass. The next one's ring
 * covers them, but only if it is filled then: earlier it would just slow the kernel before it. So
 * a block tells the one that joins it on its multiprocessor when it has asked for all its weights.
 * That is only a hint, and no block waits for it past the end of the previous kernel. */
#pragma once

#include "ring_barriers.cuh"
#include "skinny_share.cuh"

/* For each multiprocessor, whether the block in each half of it has weights left to ask for. */
static __device__ uint32_t is_loading[256][2];

struct Relay {
    const Share &share;
    const skinny_args &args = share.args;

    DEVICE volatile uint32_t &flag(int half) const {
        uint32_t multiprocessor;
        asm("mov.u32 %0, %%smid;" : "=r"(multiprocessor));
        return is_loading[multiprocessor % 256][half];
    }

    DEVICE void set_loading(bool loading) const {
        if (threadIdx.x == SKINNY_THREADS)
            flag(args.half) = loading;
    }

    /* `awaited` is the barrier by which the consumers tell that the previous kernel has ended. */
    DEVICE void await_turn(uint32_t awaited) const {
        while (flag(1 - args.half) && !has_phase_ended(awaited, 0))
            __nanosleep(100);
    }

    /* A longer pause, as for attention, also has time for the end of the band, which waits in L2.
     * It is asked for at about memory's pace, so that little is queued once the pause is over. */
    DEVICE void prefetch_band(uint32_t awaited) const {
        constexpr int PIECE = 4096, PIECE_NANOSECONDS = 150;
        const int end_row = (share.first_column + share.columns) & -TILE_ROWS;
        int first_row = share.first_column;
        EACH (i, 2)
            if (args.seams[i].row < end_row)
                first_row = max(first_row, static_cast<int>(args.seams[i].row));
        const int64_t band = int64_t{end_row - first_row} * args.row_bytes >> args.cut.parts_log2;
        const char *end = args.weights->values + share.shift_of(first_row, VALUES_PLANE) +
                          int64_t{end_row} * args.row_bytes - share.part * PIECE;
        int left = static_cast<int>(min(band, int64_t{args.prefetch_bytes}));
        for (; left >= PIECE && threadIdx.x < SKINNY_THREADS + 32; left -= PIECE) {
            if (has_phase_ended(awaited, 0))
                return;
            if (lane() == 0)
                prefetch_bytes_to_l2(end - PIECE, PIECE);
            end -= PIECE << args.cut.parts_log2;
            __nanosleep(PIECE_NANOSECONDS);
        }
    }
};
