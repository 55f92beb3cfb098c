/* The shapes and classes of pointwise calls. */
#include <opdock/sdk/pointwise.h>
#include <opdock/sdk/text.h>

#include <stdio.h>

enum { FLAT, ROWS, STRIDED, LAYOUTS };
enum { SIZES = 4, ROUND_BYTES = 128 };
enum { SMALL_COUNT = 1 << 14, LARGE_COUNT = 1 << 20, HUGE_COUNT = 1 << 23 };

static opdock_status mismatch(const opdock_job *job, const opdock_arg *late, int32_t back) {
    const opdock_arg *early = job->args;
    while (early->ndim < back || early->shape[early->ndim - back] == 1)
        early++;
    return job->host->fail(OPDOCK_ERROR_VALUE, "%s and %s do not broadcast",
                           opdock_spell(early->type, early->ndim, early->shape).text,
                           opdock_spell(late->type, late->ndim, late->shape).text);
}

opdock_status opdock_broadcast(const opdock_job *job, uint32_t count, opdock_shape *out) {
    const opdock_arg *args = job->args;
    int32_t ndim = 0;
    for (uint32_t i = 0; i < count; i++)
        ndim = args[i].ndim > ndim ? args[i].ndim : ndim;
    out->ndim = ndim;
    for (int32_t back = 1; back <= ndim; back++) {
        int64_t length = 1;
        for (const opdock_arg *arg = args; arg < args + count; arg++) {
            int64_t own = back <= arg->ndim ? arg->shape[arg->ndim - back] : 1;
            if (own == 1 || own == length)
                continue;
            if (length != 1)
                return mismatch(job, arg, back);
            length = own;
        }
        out->shape[ndim - back] = length;
    }
    return OPDOCK_OK;
}

/* The axis on which the operand has that stride, or NULL. */
static const opdock_axis *axis_with(const opdock_loop *loop, uint32_t operand, int64_t stride) {
    for (const opdock_axis *axis = loop->axes; axis < loop->axes + loop->ndim; axis++)
        if (axis->stride[operand] == stride)
            return axis;
    return NULL;
}

/* An operand's adjacent axis, and the one that continues it. */
struct row {
    const opdock_axis *first, *next;
    int64_t bytes; /* of the first */
};

static struct row row_of(const opdock_loop *loop, uint32_t operand, int64_t size) {
    const opdock_axis *first = axis_with(loop, operand, size);
    const int64_t bytes = first ? first->length * size : 0;
    return (struct row){first, first ? axis_with(loop, operand, bytes) : NULL, bytes};
}

/* In a transpose, a side of a tile goes on along the next axis, unless the other side needs it. */
static bool continues_to_round(const struct row *rows, uint32_t count, struct row own) {
    bool crossed = false;
    for (const struct row *other = rows; other < rows + count; other++) {
        if (!other->first || other->first == own.first)
            continue;
        if (other->first == own.next || (other->next == own.next && other->bytes % ROUND_BYTES))
            return false;
        crossed = true;
    }
    return crossed && own.next && own.bytes * own.next->length % ROUND_BYTES == 0;
}

bool opdock_is_ragged(const opdock_job *job, uint32_t inputs) {
    const opdock_arg *operands[OPDOCK_LOOP_OPERANDS] = {&job->args[inputs]};
    struct row rows[OPDOCK_LOOP_OPERANDS];
    uint32_t whole = 0;
    opdock_loop loop;
    for (uint32_t i = 0; i < inputs; i++)
        operands[i + 1] = &job->args[i];
    opdock_loop_plan(&loop, operands, (int)inputs + 1);
    for (uint32_t i = 0; i <= inputs; i++)
        if (operands[i]->count == loop.count)
            rows[whole++] = row_of(&loop, i, opdock_type_size(operands[i]->type));
    bool ragged = false;
    for (uint32_t i = 0; i < whole; i++)
        ragged |= rows[i].bytes % ROUND_BYTES && !continues_to_round(rows, whole, rows[i]);
    return ragged && whole > 1 && loop.ndim > 1;
}

uint32_t opdock_pointwise_class(const opdock_job *job, uint32_t inputs) {
    int64_t count = job->args[inputs].count;
    uint32_t layout = FLAT;
    for (const opdock_arg *arg = job->args; arg <= job->args + inputs; arg++) {
        if (opdock_is_flat(arg, count))
            continue;
        int32_t last = arg->ndim - 1;
        bool rows = arg->shape[last] == 1 || arg->strides[last] == 0 || arg->strides[last] == 1;
        layout = rows && layout != STRIDED ? ROWS : STRIDED;
    }
    if (layout != FLAT && count >= HUGE_COUNT && opdock_is_ragged(job, inputs))
        return SIZES * LAYOUTS + layout - ROWS;
    const int size = (count >= SMALL_COUNT) + (count >= LARGE_COUNT) + (count >= HUGE_COUNT);
    return (uint32_t)size * LAYOUTS + layout;
}

void opdock_pointwise_typical(uint32_t class_index, const char *dtype, uint32_t inputs, char *text,
                              size_t capacity) {
    static const int sides[SIZES + 1] = {32, 512, 2048, 4096, 4104};
    const uint32_t size = class_index / LAYOUTS;
    const uint32_t layout = class_index % LAYOUTS + (size == SIZES ? ROWS : FLAT);
    const int side = sides[size];
    char first[32] = "";
    if (layout == ROWS)
        snprintf(first, sizeof first, ":%d,1", 2 * (side & ~31));
    size_t at = (size_t)snprintf(text, capacity, "%s[%d,%d]%s", dtype, side, side,
                                 layout == STRIDED ? "@1,0" : first);
    for (uint32_t i = 1; i < inputs && at < capacity; i++)
        at += (size_t)snprintf(text + at, capacity - at, " %s[%d,%d]", dtype, side, side);
}
