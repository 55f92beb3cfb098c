/* Describes and draws layout conversions and boxes. */
#include <opdock/sdk/picture.h>

#include "panels.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { OUT };

typedef int32_t numbering(const void *subject, int32_t cell);

/* The threads of a subgroup share a hue. */
static struct panel threads_panel(const char *caption, numbering *thread, const opdock_simt *device,
                                  int32_t threads) {
    return (struct panel){caption, thread, (threads - 1) / device->subgroup_size + 1,
                          device->subgroup_size};
}

/* The banks that one vector covers share a hue. */
static struct panel banks_panel(const char *caption, numbering *bank, const opdock_simt *device) {
    const int32_t together = (device->vector_bytes - 1) / device->bank_bytes + 1;
    return (struct panel){caption, bank, (device->banks - 1) / together + 1, together};
}

/* ---- Conversions ---- */

size_t opdock_describe_conversion(const opdock_conversion *plan, char *text, size_t capacity) {
    int32_t swizzled = 0;
    for (int bit = 0; bit < OPDOCK_TILE_BITS; bit++)
        swizzled += plan->swizzle[bit] != 0;
    return (size_t)snprintf(text, capacity,
                            "%d threads with %d elements each, through %d bytes of shared memory "
                            "with %d bits swizzled; writes of %d bytes, reads of %d and %d "
                            "exchanges between lanes; conflict degrees %d and %d",
                            plan->threads, plan->registers, plan->shared_bytes, swizzled,
                            plan->write.width * plan->element_bytes,
                            plan->read.width * plan->element_bytes, plan->exchange_count,
                            plan->write.conflicts, plan->read.conflicts);
}

static int32_t source_thread(const void *subject, int32_t element) {
    const opdock_conversion *plan = subject;
    return opdock_layout_slot(&plan->source, element) / plan->registers;
}

static int32_t shared_bank(const void *subject, int32_t element) {
    const opdock_conversion *plan = subject;
    return opdock_bank_of(&plan->device, opdock_shared_offset(plan, element));
}

static int32_t destination_thread(const void *subject, int32_t element) {
    const opdock_conversion *plan = subject;
    return opdock_layout_slot(&plan->destination, element) / plan->registers;
}

size_t opdock_draw_conversion(const opdock_conversion *plan, int32_t columns, const char *title,
                              char *svg, size_t capacity) {
    const opdock_simt *device = &plan->device;
    const struct picture picture = {
        title,
        plan,
        plan->threads * plan->registers / columns,
        columns,
        {threads_panel("The thread that has each element first", source_thread, device,
                       plan->threads),
         banks_panel("The bank that it lands in", shared_bank, device),
         threads_panel("The thread that has it last", destination_thread, device, plan->threads)}};
    return opdock_draw_panels(&picture, svg, capacity);
}

/* ---- Boxes ---- */

size_t opdock_describe_box(const opdock_box *box, const opdock_box_request *request, char *text,
                           size_t capacity) {
    const opdock_box_side *sides = box->sides;
    return (size_t)snprintf(
        text, capacity,
        "%" PRId64 " x %d elements of %d bytes; a box loads %d x %d bytes and stores %d x %d%s, "
        "through %d bytes of shared memory; conflict degrees %d and %d",
        box->boxes, box->elements, request->element_bytes[box->source], sides[box->source].runs,
        sides[box->source].run_bytes, sides[OUT].runs, sides[OUT].run_bytes,
        box->seam_axis >= 0 ? " that meet on whole sectors" : "", box->shared_bytes,
        sides[box->source].conflicts, sides[OUT].conflicts);
}

struct drawn_box {
    const opdock_box *box;
    const opdock_box_request *request;
    int32_t *transposers; /* the thread that transposes each byte of the output's staging buffer */
};

/* The box's axes are in the output's order. */
static int32_t index_along(const opdock_box *box, int32_t axis, int32_t element) {
    for (int32_t inner = 0; inner < axis; inner++)
        element /= box->axes[inner].extent;
    return element % box->axes[axis].extent;
}

static int32_t stage_offset(const opdock_box *box, int index, int32_t element) {
    int32_t offset = 0;
    for (int32_t axis = 0; axis < box->ndim; axis++)
        offset += index_along(box, axis, element) * box->axes[axis].stage_stride[index];
    return offset;
}

static int32_t stage_bank(const struct drawn_box *drawn, int index, int32_t element) {
    const opdock_box_side *side = &drawn->box->sides[index];
    const opdock_simt *device = &drawn->request->device;
    const uint64_t lowest = drawn->request->address[index] - (uint64_t)side->lead;
    const int32_t misalignment = (int32_t)(lowest % (uint64_t)device->vector_bytes);
    return opdock_bank_of(device, side->origin + misalignment + side->lead +
                                      stage_offset(drawn->box, index, element));
}

static int32_t source_bank(const void *subject, int32_t element) {
    const struct drawn_box *drawn = subject;
    return stage_bank(drawn, drawn->box->source, element);
}

static int32_t out_bank(const void *subject, int32_t element) {
    return stage_bank(subject, OUT, element);
}

static int32_t transposer(const void *subject, int32_t element) {
    const struct drawn_box *drawn = subject;
    return drawn->transposers[stage_offset(drawn->box, OUT, element)];
}

static int32_t *list_transposers(const opdock_box *box) {
    const opdock_box_walk *turn = &box->turn;
    int32_t *transposers = calloc((size_t)box->shared_bytes, sizeof *transposers);
    for (int32_t item = turn->items - 1; transposers && item >= 0; item--) {
        int64_t offset = 0;
        for (int32_t at = 0, rest = item; rest; rest /= turn->digit[at++].length)
            offset += rest % turn->digit[at].length * turn->digit[at].stride.in[OUT];
        for (int32_t i = 0; i < turn->batch; i++)
            transposers[offset + turn->offsets[i].in[OUT]] = item;
    }
    return transposers;
}

size_t opdock_draw_box(const opdock_box *box, const opdock_box_request *request, const char *title,
                       char *svg, size_t capacity) {
    const struct drawn_box drawn = {box, request, list_transposers(box)};
    const opdock_simt *device = &request->device;
    int32_t columns = 1;
    for (int32_t axis = 0; axis < box->ndim && 4 * columns < box->elements / columns; axis++)
        columns *= box->axes[axis].extent;
    const struct picture picture = {
        title,
        &drawn,
        box->elements / columns,
        columns,
        {banks_panel("The bank that each element is loaded into", source_bank, device),
         threads_panel("The thread that turns it", transposer, device, box->threads),
         banks_panel("The bank that it is stored from", out_bank, device)}};
    const size_t length = drawn.transposers ? opdock_draw_panels(&picture, svg, capacity) : 0;
    free(drawn.transposers);
    return length;
}
