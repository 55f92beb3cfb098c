/* Classifies pointwise calls. Class boundaries lie where the fastest kernel changes. */
#include <opdock/sdk/pointwise.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    ROUND_BYTES = 128,
    SHORT_ROW = 32,
    SHORT_TRANSPOSED_ROW = 16,
    NEAR_STEP = 8,
    NEAR_REUSE = 512
};

/* The ranges of sizes. Each has one class for each of the first `layouts` layout classes. */
static const struct size {
    int64_t min_count, typical;
    uint32_t layouts;
    int length; /* of the typical case's rows */
} sizes[] = {{0, 1 << 10, 3, 32},         {1 << 14, 1 << 16, 3, 256},  {1 << 18, 3 << 17, 6, 1024},
             {1 << 19, 3 << 18, 6, 1024}, {1 << 20, 3 << 19, 6, 1024}, {1 << 21, 3 << 20, 6, 2048},
             {1 << 22, 3 << 21, 6, 2048}, {1 << 23, 1 << 24, 8, 4096}};
enum { SIZES = sizeof sizes / sizeof *sizes };

/* Returns the axis on which the operand has this stride, or NULL. */
static const opdock_axis *axis_with(const opdock_loop *loop, uint32_t operand, int64_t stride) {
    for (const opdock_axis *axis = loop->axes; axis < loop->axes + loop->ndim; axis++)
        if (axis->stride[operand] == stride)
            return axis;
    return NULL;
}

/* An operand's contiguous axis, and the axis that continues it. */
struct row {
    const opdock_axis *first, *next;
    int64_t bytes; /* the size of the first axis */
};

static struct row row_of(const opdock_loop *loop, uint32_t operand, int64_t size) {
    const opdock_axis *first = axis_with(loop, operand, size);
    const int64_t bytes = first ? first->length * size : 0;
    return (struct row){first, first ? axis_with(loop, operand, bytes) : NULL, bytes};
}

/* Whether the row reaches a multiple of ROUND_BYTES with its next axis. In a transpose, a side of a
 * tile continues along that axis unless the other side needs it. */
static bool continues_to_round(const struct row *rows, uint32_t count, struct row own) {
    bool transposed = false;
    for (const struct row *other = rows; other < rows + count; other++) {
        if (!other->first || other->first == own.first)
            continue;
        if (other->first == own.next || (other->next == own.next && other->bytes % ROUND_BYTES))
            return false;
        transposed = true;
    }
    return transposed && own.next && own.bytes * own.next->length % ROUND_BYTES == 0;
}

static bool is_ragged(const opdock_loop *loop, const opdock_arg *const *operands, uint32_t count) {
    struct row rows[OPDOCK_LOOP_OPERANDS];
    uint32_t whole = 0;
    for (uint32_t i = 0; i < count; i++)
        if (operands[i]->count == loop->count)
            rows[whole++] = row_of(loop, i, opdock_type_size(operands[i]->type));
    bool ragged = false;
    for (uint32_t i = 0; i < whole; i++)
        ragged |= rows[i].bytes % ROUND_BYTES && !continues_to_round(rows, whole, rows[i]);
    return ragged && whole > 1 && loop->ndim > 1;
}

/* Whether the operand reads a new cache line for nearly every element, and much else before it
 * reuses one. */
static bool is_far(const opdock_loop *loop, uint32_t operand, int64_t size) {
    const opdock_axis *adjacent = axis_with(loop, operand, size);
    int64_t between = 1;
    for (const opdock_axis *axis = loop->axes; adjacent && axis < adjacent; axis++)
        between *= axis->length;
    return llabs(loop->axes->stride[operand]) > NEAR_STEP * size && between > NEAR_REUSE;
}

/* Classifies by the last axis alone, since a small call has no time to plan a loop. */
static opdock_layout_class rough_layout(const opdock_job *job, uint32_t inputs) {
    opdock_layout_class layout = OPDOCK_LAYOUT_FLAT;
    for (const opdock_arg *arg = job->args; arg <= job->args + inputs; arg++) {
        if (opdock_is_flat(arg, job->args[inputs].count))
            continue;
        int32_t last = arg->ndim - 1;
        bool rows = arg->shape[last] == 1 || arg->strides[last] == 0 || arg->strides[last] == 1;
        layout =
            rows && layout != OPDOCK_LAYOUT_CROSSED ? OPDOCK_LAYOUT_ROWS : OPDOCK_LAYOUT_CROSSED;
    }
    return layout;
}

static opdock_layout_class layout_at(const struct size *size, const opdock_job *job,
                                     uint32_t inputs) {
    const opdock_layout_class rough = rough_layout(job, inputs);
    if (rough == OPDOCK_LAYOUT_FLAT || size->layouts <= OPDOCK_LAYOUT_SHORT_ROWS)
        return rough;
    const opdock_arg *operands[OPDOCK_LOOP_OPERANDS] = {&job->args[inputs]};
    opdock_loop loop;
    for (uint32_t i = 0; i < inputs; i++)
        operands[i + 1] = &job->args[i];
    opdock_loop_plan(&loop, operands, (int)inputs + 1);
    bool transposed = false;
    bool far = false;
    for (uint32_t i = 0; i <= inputs; i++) {
        const int64_t step = loop.axes->stride[i];
        const int64_t bytes = step ? opdock_type_size(operands[i]->type) : 0;
        transposed |= step != bytes;
        far |= step != bytes && is_far(&loop, i, bytes);
    }
    if (!transposed && loop.ndim == 1)
        return OPDOCK_LAYOUT_FLAT;
    if (loop.axes->length <= (transposed ? SHORT_TRANSPOSED_ROW : SHORT_ROW))
        return transposed ? OPDOCK_LAYOUT_SHORT_CROSSED : OPDOCK_LAYOUT_SHORT_ROWS;
    if (size->layouts > OPDOCK_LAYOUT_RAGGED_ROWS && is_ragged(&loop, operands, inputs + 1))
        return transposed ? OPDOCK_LAYOUT_RAGGED_CROSSED : OPDOCK_LAYOUT_RAGGED_ROWS;
    return far          ? OPDOCK_LAYOUT_FAR_CROSSED
           : transposed ? OPDOCK_LAYOUT_CROSSED
                        : OPDOCK_LAYOUT_ROWS;
}

static const struct size *size_of(int64_t count, uint32_t *first_class) {
    const struct size *size = sizes;
    for (*first_class = 0; size + 1 < sizes + SIZES && count >= size[1].min_count; size++)
        *first_class += size->layouts;
    return size;
}

opdock_layout_class opdock_pointwise_layout(const opdock_job *job, uint32_t inputs) {
    uint32_t first_class = 0;
    return layout_at(size_of(job->args[inputs].count, &first_class), job, inputs);
}

uint32_t opdock_pointwise_class(const opdock_job *job, uint32_t inputs) {
    uint32_t first_class = 0;
    const struct size *size = size_of(job->args[inputs].count, &first_class);
    return first_class + layout_at(size, job, inputs);
}

void opdock_pointwise_typical(uint32_t class_index, const char *dtype, uint32_t inputs, char *text,
                              size_t capacity) {
    const struct size *size = sizes;
    uint32_t layout = class_index;
    for (; size + 1 < sizes + SIZES && layout >= size->layouts; size++)
        layout -= size->layouts;
    int64_t length = size->length;
    if (layout == OPDOCK_LAYOUT_CROSSED && length > NEAR_REUSE)
        length = NEAR_REUSE / 2;
    else if (layout == OPDOCK_LAYOUT_SHORT_ROWS || layout == OPDOCK_LAYOUT_SHORT_CROSSED)
        length = layout == OPDOCK_LAYOUT_SHORT_ROWS ? 16 : 8;
    const int64_t odd = layout >= OPDOCK_LAYOUT_RAGGED_ROWS ? 8 : 0;
    char shape[64];
    char first[32] = "@1,0";
    snprintf(shape, sizeof shape, "%s[%" PRId64 ",%" PRId64 "]", dtype,
             size->typical / length + odd, length + odd);
    if (layout == OPDOCK_LAYOUT_ROWS || layout == OPDOCK_LAYOUT_SHORT_ROWS ||
        layout == OPDOCK_LAYOUT_RAGGED_ROWS)
        snprintf(first, sizeof first, ":%" PRId64 ",1", 2 * length);
    size_t at =
        (size_t)snprintf(text, capacity, "%s%s", shape, layout == OPDOCK_LAYOUT_FLAT ? "" : first);
    for (uint32_t i = 1; i < inputs && at < capacity; i++)
        at += (size_t)snprintf(text + at, capacity - at, " %s", shape);
}
