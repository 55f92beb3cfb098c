/* Cuts a loop into pieces that one launch can take. */
#include "plugin.h"

struct axis axis_of(const opdock_axis *axis) {
    struct axis result = {.by = opdock_divisor_of(axis->length)};
    for (int i = 0; i < OPDOCK_LOOP_OPERANDS; i++)
        result.stride[i] = axis->stride[i];
    return result;
}

/* A piece spans its inner axes, part of the next axis, and one index of each outer axis. */
opdock_status run_in_pieces(const opdock_loop *loop, int32_t max_axes, int64_t limit,
                            piece_runner *run, const void *user) {
    if (loop->ndim <= max_axes && loop->count <= limit)
        return run(loop, user);
    int32_t cut = 0;
    int64_t inner = 1;
    for (; cut < max_axes - 1 && inner * loop->axes[cut].length <= limit; cut++)
        inner *= loop->axes[cut].length;
    const int64_t length = loop->axes[cut].length;
    opdock_loop piece = *loop;
    opdock_status status = OPDOCK_OK;
    piece.ndim = cut + 1;
    for (int64_t done = 0; done < loop->count && status == OPDOCK_OK; done += piece.count) {
        piece.axes[cut].length = least_of(limit / inner, length - done / inner % length);
        piece.count = inner * piece.axes[cut].length;
        for (int i = 0; i < OPDOCK_LOOP_OPERANDS; i++) {
            int64_t rest = done / inner;
            piece.offset[i] = loop->offset[i];
            for (int32_t axis = cut; axis < loop->ndim; rest /= loop->axes[axis++].length)
                piece.offset[i] += rest % loop->axes[axis].length * loop->axes[axis].stride[i];
        }
        status = run(&piece, user);
    }
    return status;
}
