/* linear_qkv as linear's reference, once for each weight and its columns. */
#include "linear/reference.h"
#include "common/checks.h"
#include "qkv.h"

/* Some of a tensor's last axis. */
struct columns {
    opdock_arg arg;
    int64_t shape[2];
};

static const opdock_arg *columns_of(const opdock_arg *tensor, int64_t start, int64_t count,
                                    struct columns *room) {
    if (!tensor)
        return NULL;
    const int32_t last = tensor->ndim - 1;
    *room = (struct columns){*tensor, {tensor->shape[0]}};
    room->shape[last] = count;
    room->arg.shape = room->shape;
    room->arg.first += start * tensor->strides[last] * opdock_type_size(tensor->type);
    room->arg.count = last ? room->shape[0] * count : count;
    room->arg.dense = false;
    return &room->arg;
}

static opdock_status compute(const opdock_job *job, const opdock_arg *got) {
    const opdock_linear_qkv_call call = opdock_linear_qkv_of(job);
    int64_t start = 0;
    for (int i = 0; i < 3; i++) {
        const int64_t rows = opdock_weight_of(call.weights[i]).rows;
        if (!rows || !call.joined.tokens)
            continue;
        struct columns rooms[3];
        opdock_linear_call part = call.joined;
        part.weight = call.weights[i];
        part.rows = part.width = rows;
        part.bias = columns_of(part.bias, start, rows, &rooms[0]);
        part.out = columns_of(part.out, start, rows, &rooms[1]);
        TRY(exact_linear(job, &part, columns_of(got, start, rows, &rooms[2])));
        start += rows;
    }
    return OPDOCK_OK;
}

opdock_status qkv_reference(const opdock_job *job) {
    return compute(job, NULL);
}

opdock_status qkv_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got) {
    (void)param;
    return compute(expected, got);
}
