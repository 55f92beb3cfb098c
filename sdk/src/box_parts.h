/* The steps of planning a box. */
#ifndef OPDOCK_SDK_BOX_PARTS_H
#define OPDOCK_SDK_BOX_PARTS_H

#include <opdock/sdk/integers.h>

#include <opdock/sdk/box.h>

enum { OUT };

static inline int32_t least(int64_t a, int64_t b) {
    return (int32_t)(a < b ? a : b);
}

static inline int64_t size_of_stride(int64_t stride) {
    return stride < 0 ? -stride : stride;
}

static inline int64_t alignment_of(uint64_t starts, int64_t most) {
    return (int64_t)1 << __builtin_ctzll(starts | (uint64_t)most);
}

static inline opdock_box_axis *axis_at(opdock_box *box, int side, int32_t position) {
    return &box->axes[box->sides[side].order[position]];
}

/* For a box whose axes are in order, of a call of `count` elements: finds its extents and runs. */
void opdock_box_cut(opdock_box *box, const opdock_box_request *request, int64_t count);
/* Then lays out its stages and its walks. */
void opdock_box_stage(opdock_box *box, const opdock_box_request *request);

#endif
