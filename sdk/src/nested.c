/* Checks nested layouts, and factors them into digits. */
#include "nested.h"

#include <stdarg.h>
#include <stdio.h>

enum part { ELEMENT, THREAD, OUTER, BATCH, SUBGROUP, PARTS }; /* of an axis, innermost first */

struct reader {
    opdock_conversion *plan;
    const opdock_conversion_request *request;
    const char *name;
    const opdock_nested_axis *axes;
    opdock_layout *layout;
};

__attribute__((format(printf, 2, 3))) static bool refuse(opdock_conversion *plan,
                                                         const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(plan->refusal, sizeof plan->refusal, format, values);
    va_end(values);
    return false;
}

static int32_t size_of(const opdock_nested_axis *axis, enum part part) {
    const int32_t sizes[] = {axis->element, axis->thread, axis->outer, axis->batch, axis->subgroup};
    return sizes[part];
}

static bool covers_axis(const struct reader *reader, int32_t index) {
    const opdock_nested_axis *axis = &reader->axes[index];
    const int32_t length = reader->request->shape[index];
    int64_t covered = 1;
    for (enum part part = ELEMENT; part < PARTS && covered <= length; part++)
        covered *= size_of(axis, part) > 0 ? size_of(axis, part) : 0;
    return covered == length ||
           refuse(reader->plan,
                  "the %s layout does not cover axis %d exactly: %d x %d x %d x %d x %d is not %d",
                  reader->name, index, axis->subgroup, axis->batch, axis->outer, axis->thread,
                  axis->element, length);
}

static void add_digits(const struct reader *reader, int32_t index, enum part part) {
    int32_t step = 1;
    for (int32_t later = index + 1; later < reader->request->ndim; later++)
        step *= reader->request->shape[later];
    for (enum part inner = ELEMENT; inner < part; inner++)
        step *= size_of(&reader->axes[index], inner);
    int32_t left = size_of(&reader->axes[index], part);
    for (int32_t prime = 2; left > 1; prime++)
        for (; left % prime == 0; left /= prime, step *= prime)
            reader->layout->digits[reader->layout->count++] = (opdock_digit){prime, step};
}

/* Adds the axes in the order of their strides, each of which must be the product of the sizes
 * before it. Returns how many lanes or subgroups that makes, or 0. */
static int32_t add_thread_digits(const struct reader *reader, enum part part) {
    int32_t wanted = 1;
    int32_t count = 1;
    for (int32_t index = 0; index < reader->request->ndim; index++)
        wanted *= size_of(&reader->axes[index], part);
    for (int32_t index = 0; index < reader->request->ndim; index++) {
        const opdock_nested_axis *axis = &reader->axes[index];
        const int32_t stride = part == THREAD ? axis->thread_stride : axis->subgroup_stride;
        if (size_of(axis, part) == 1 || stride != count)
            continue;
        add_digits(reader, index, part);
        count *= size_of(axis, part);
        index = -1;
    }
    if (count == wanted)
        return count;
    refuse(reader->plan,
           "the %s layout does not give each element to exactly one thread: no axis has a %s "
           "stride of %d",
           reader->name, part == THREAD ? "thread" : "subgroup", count);
    return 0;
}

/* Returns the number of threads, or 0. */
static int32_t read_layout(const struct reader *reader) {
    static const enum part in_registers[] = {ELEMENT, OUTER, BATCH};
    const int32_t subgroup_size = reader->request->device.subgroup_size;
    for (int32_t index = 0; index < reader->request->ndim; index++)
        if (!covers_axis(reader, index))
            return 0;
    for (size_t i = 0; i < sizeof in_registers / sizeof *in_registers; i++)
        for (int32_t index = reader->request->ndim - 1; index >= 0; index--)
            add_digits(reader, index, in_registers[i]);
    const int32_t lanes = add_thread_digits(reader, THREAD);
    if (lanes == subgroup_size)
        return lanes * add_thread_digits(reader, SUBGROUP);
    if (lanes)
        refuse(reader->plan, "the %s layout has %d threads to a subgroup, and the device has %d",
               reader->name, lanes, subgroup_size);
    return 0;
}

bool opdock_read_nested(opdock_conversion *plan, const opdock_conversion_request *request) {
    const char *refusal = opdock_simt_refusal(&request->device, request->element_bytes);
    if (refusal)
        return refuse(plan, "%s", refusal);
    if (request->ndim < 1 || request->ndim > OPDOCK_TILE_AXES)
        return refuse(plan, "a tile has 1 to %d axes, not %d", OPDOCK_TILE_AXES, request->ndim);
    int64_t elements = 1;
    for (int32_t index = 0; index < request->ndim; index++) {
        elements *= request->shape[index];
        if (elements < 1 || elements > 1 << OPDOCK_TILE_BITS)
            return refuse(plan, "a tile has 1 to 2^%d elements", OPDOCK_TILE_BITS);
    }
    plan->threads =
        read_layout(&(struct reader){plan, request, "source", request->source, &plan->source});
    if (!plan->threads)
        return false;
    plan->registers = (int32_t)elements / plan->threads;
    const int32_t readers = read_layout(
        &(struct reader){plan, request, "destination", request->destination, &plan->destination});
    if (readers && readers != plan->threads)
        return refuse(plan, "the source layout has %d threads, and the destination layout %d",
                      plan->threads, readers);
    return readers != 0;
}
