/* What the box planner's files share. */
#ifndef OPDOCK_SDK_BOX_INTERNAL_H
#define OPDOCK_SDK_BOX_INTERNAL_H

#include <opdock/sdk/integers.h>

#include <opdock/sdk/box.h>

enum { OUT };

static inline int32_t min_i32(int64_t a, int64_t b) {
    return (int32_t)(a < b ? a : b);
}

static inline int64_t abs_stride(int64_t stride) {
    return stride < 0 ? -stride : stride;
}

/* The largest power of two, up to `max_alignment`, that divides all the addresses ORed into
 * `address_bits`. */
static inline int64_t alignment_of(uint64_t address_bits, int64_t max_alignment) {
    return (int64_t)1 << __builtin_ctzll(address_bits | (uint64_t)max_alignment);
}

static inline opdock_box_axis *axis_at(opdock_box *box, int side, int32_t position) {
    return &box->axes[box->sides[side].order[position]];
}

/* Chooses the box's extents and runs, for a call of `count` elements. Each side's `order` must be
 * set. */
void opdock_box_cut(opdock_box *box, const opdock_box_request *request, int64_t count);
/* Lays out the stages and the walks of a box that has been cut. */
void opdock_box_stage(opdock_box *box, const opdock_box_request *request);

#endif
