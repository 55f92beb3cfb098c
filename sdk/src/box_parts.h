/* The two halves of planning a box. */
#ifndef OPDOCK_SDK_BOX_PARTS_H
#define OPDOCK_SDK_BOX_PARTS_H

#include <opdock/sdk/box.h>

static inline int64_t divide_up(int64_t value, int64_t divisor) {
    return (value + divisor - 1) / divisor;
}

static inline int64_t size_of_stride(int64_t stride) {
    return stride < 0 ? -stride : stride;
}

static inline opdock_box_axis *axis_at(opdock_box *box, int side, int32_t position) {
    return &box->axes[box->sides[side].order[position]];
}

/* For a box that has its extents and runs: lays out the stages and the turn between them. */
void opdock_box_stage(opdock_box *box, const opdock_box_request *request);

#endif
