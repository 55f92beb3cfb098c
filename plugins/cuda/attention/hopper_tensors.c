/* Describes a call's tensors to TMA. An input that TMA cannot read, for its strides or its dtype,
 * is first copied to a temporary. With many queries that costs a few percent. */
#include "hopper.h"
#include "launch.h"

#include <opdock/positions.h>

const char *const hopper_calls[] = {"copy", NULL};

static struct tma_tensor tma_tensor_of(const opdock_heads *tensor, bool transposed) {
    const int64_t *shape = tensor->arg->shape;
    return (struct tma_tensor){tensor->arg->first,
                               {shape[transposed ? 2 : 3], shape[transposed ? 3 : 2],
                                tensor->head ? shape[1] : 1, tensor->batch ? shape[0] : 1},
                               {transposed ? tensor->row : tensor->column,
                                transposed ? tensor->column : tensor->row, tensor->head,
                                tensor->batch}};
}

static bool tma_takes_strides(const struct tma_tensor *tensor) {
    for (int axis = 1; axis < 4; axis++)
        if (tensor->sizes[axis] > 1 && (tensor->strides[axis] <= 0 || tensor->strides[axis] >> 40))
            return false;
    return true;
}

/* The copy has contiguous rows, padded to 16 bytes, and keeps heads and entries that broadcast. */
static opdock_status copy_input(const struct pass *pass, const opdock_heads *input,
                                struct tma_tensor *tensor) {
    const opdock_job *job = pass->job;
    *tensor = tma_tensor_of(input, false);
    const int64_t *sizes = tensor->sizes;
    const int64_t shape[] = {sizes[3], sizes[2], sizes[1], sizes[0]};
    const int64_t padded[] = {sizes[3], sizes[2], sizes[1], round_up(sizes[0], 8)};
    opdock_tensor from = *input->arg->value.as.tensor;
    opdock_tensor to;
    const opdock_status status = job->host->temporary(job, pass->args.product_type, 4, padded, &to);
    if (status != OPDOCK_OK)
        return status;
    int64_t strides[4] = {[3] = 1};
    for (int axis = 3; axis > 0; axis--)
        strides[axis - 1] = strides[axis] * padded[axis];
    for (int axis = 0; axis < 4; axis++)
        tensor->strides[axis] = 2 * strides[3 - axis];
    tensor->first = pass->launches ? (char *)to.data + to.byte_offset : NULL;
    from.shape = to.shape = shape;
    from.strides = input->arg->strides;
    to.strides = strides;
    const opdock_value args[] = {[OPDOCK_COPY_SRC] = opdock_tensor_value(&from),
                                 [OPDOCK_COPY_OUT] = opdock_tensor_value(&to)};
    return job->host->call(job, 0, args, OPDOCK_COPY_OUT + 1);
}

/* A copy takes all that K and V have room for, or their whole pool, so it pays only if enough rows
 * read it. */
static const char *copy_refusal(const opdock_attention_plan *plan) {
    enum { LEAST_ROWS = 256 };
    const double stored = (double)plan->k.arg->shape[0] * (double)plan->k.arg->shape[2];
    const double rows = (double)(plan->group * plan->queries * (plan->ragged ? 1 : plan->batches));
    /* A table may be far wider than its entries are long. */
    const double read = (double)(plan->paged ? least_of(plan->keys, plan->queries) : plan->keys);
    return rows * read < LEAST_ROWS * stored
               ? "k or v would have to be copied first, and too few queries read them"
               : NULL;
}

opdock_status hopper_tensors(struct pass *pass, struct tma_tensor *tensors) {
    struct attention_args *args = &pass->args;
    const opdock_attention_plan *plan = &args->plan;
    const opdock_heads *const inputs[] = {&plan->q, &plan->k, &plan->v};
    const bool narrow = plan->depth <= HOPPER_NARROW && plan->value_depth <= HOPPER_NARROW;
    const opdock_type type = args->product_type;
    bool readable[] = {[MAP_Q] = args->aligned_q && plan->type == type,
                       [MAP_K] = args->aligned_k && plan->k_type == type,
                       [MAP_V] = args->aligned_v && plan->v_type == type &&
                                 (!args->v_transposed || (narrow && !plan->paged))};
    for (int map = MAP_Q; map <= MAP_V; map++) {
        tensors[map] = tma_tensor_of(inputs[map], map == MAP_V && args->v_transposed);
        readable[map] &= tma_takes_strides(&tensors[map]);
    }
    args->v_transposed &= readable[MAP_V];
    tensors[MAP_OUT] = tma_tensor_of(&plan->out, false);
    if (!args->aligned_out || !tma_takes_strides(&tensors[MAP_OUT]))
        pass->refusal = "it needs rows of out that are contiguous, and positive multiples of 16 "
                        "bytes apart";
    else if (!readable[MAP_K] || !readable[MAP_V])
        pass->refusal = copy_refusal(plan);
    opdock_status status = OPDOCK_OK;
    for (int map = MAP_Q; map <= MAP_V && status == OPDOCK_OK && !pass->refusal; map++)
        if (!readable[map])
            status = copy_input(pass, inputs[map], &tensors[map]);
    return status;
}
