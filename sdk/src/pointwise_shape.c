/* The shapes and classes of pointwise calls. */
#include <opdock/sdk/pointwise.h>
#include <opdock/sdk/text.h>

#include <stdio.h>

enum { FLAT, ROWS, STRIDED, LAYOUTS };
enum { LARGE_COUNT = 1 << 20, HUGE_COUNT = 1 << 23, ROUND_BYTES = 128 };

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

bool opdock_is_ragged(const opdock_job *job, uint32_t inputs) {
    const opdock_arg *operands[OPDOCK_LOOP_OPERANDS] = {&job->args[inputs]};
    opdock_loop loop;
    for (uint32_t i = 0; i < inputs; i++)
        operands[i + 1] = &job->args[i];
    opdock_loop_plan(&loop, operands, (int)inputs + 1);
    bool ragged = false;
    bool whole_input = false;
    for (uint32_t i = 0; i <= inputs; i++) {
        if (operands[i]->count != loop.count)
            continue;
        const int64_t size = opdock_type_size(operands[i]->type);
        whole_input |= i > 0;
        for (const opdock_axis *axis = loop.axes; axis < loop.axes + loop.ndim; axis++)
            ragged |= axis->stride[i] == size && axis->length * size % ROUND_BYTES;
    }
    return ragged && whole_input && loop.ndim > 1;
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
        return 2 * LAYOUTS + layout - ROWS;
    return count >= LARGE_COUNT ? LAYOUTS + layout : layout;
}

void opdock_pointwise_typical(uint32_t class_index, const char *dtype, uint32_t inputs, char *text,
                              size_t capacity) {
    static const char *const first[OPDOCK_POINTWISE_CLASSES] = {"[32,32]",
                                                                "[32,32]:64,1",
                                                                "[32,32]@1,0",
                                                                "[4096,4096]",
                                                                "[4096,4096]:8192,1",
                                                                "[4096,4096]@1,0",
                                                                "[4104,4104]:8192,1",
                                                                "[4104,4104]@1,0"};
    const char *other =
        class_index < 2 * LAYOUTS ? first[class_index - class_index % LAYOUTS] : "[4104,4104]";
    size_t at = (size_t)snprintf(text, capacity, "%s%s", dtype, first[class_index]);
    for (uint32_t i = 1; i < inputs && at < capacity; i++)
        at += (size_t)snprintf(text + at, capacity - at, " %s%s", dtype, other);
}
