/* cublas/matmul: a dense linear with a bias and a residual. composite/steps brings it the products
 * of other calls.
 *
 * cuBLASLt chooses its kernel only with the GPU current, which it is not in `accepts`. So that
 * takes only what some kernel always serves, and asks for a fixed workspace. */
#include "linear.h"

#include "matmul.h"

#include <opdock/cuda.h>
#include <opdock/sdk/linear.h>
#include <opdock/sdk/pointwise.h>

enum { PRIORITY = 40 }; /* after the cuda plugin's kernel for few tokens, and before its others */
enum { MAX_ROWS = 65535 * 32 }; /* what the grid of its narrowest tiles spans */
enum { ROW_ALIGNMENT = 16 };

static bool read_matrix(const opdock_arg *tensor, struct matrix *matrix) {
    const int64_t length = tensor->shape[tensor->ndim - 1];
    *matrix = (struct matrix){tensor->first, tensor->count / length, length, 0, tensor->type};
    return (tensor->strides[tensor->ndim - 1] == 1 || length == 1) &&
           opdock_row_stride(tensor, &matrix->stride) && matrix->stride >= length &&
           matrix->stride <= INT32_MAX && matrix->rows <= MAX_ROWS;
}

static bool rows_are_aligned(const struct matmul *matmul) {
    bool aligned = true;
    for (int i = 0; i < MATRICES; i++)
        aligned &= matrix_alignment(&matmul->matrices[i]) >= ROW_ALIGNMENT;
    return aligned;
}

static bool can_add_bias(const opdock_arg *bias, const struct matmul *matmul) {
    return bias->type == matmul->matrices[OUT].type && bias->type != OPDOCK_F64 && bias->dense &&
           (uintptr_t)bias->first % ROW_ALIGNMENT == 0 && matmul->matrices[X].rows > 1 &&
           rows_are_aligned(matmul);
}

/* Gives the product a copy of x in the weight's dtype. Its result stays in f32. */
static const char *round_x(const opdock_job *job, struct matmul *matmul) {
    const opdock_arg *x = &job->args[OPDOCK_LINEAR_X];
    struct matrix *matrix = &matmul->matrices[X];
    opdock_tensor rounded;
    matrix->type = matmul->matrices[WEIGHT].type;
    matrix->stride = matrix->length;
    matrix->first = NULL;
    if (matmul->bias || !rows_are_aligned(matmul))
        return "to round x, it needs no bias, and all rows aligned to 16 bytes";
    const opdock_value args[] = {
        [OPDOCK_COPY_SRC] = x->value, [OPDOCK_COPY_OUT] = opdock_tensor_value(&rounded)};
    if (job->host->temporary(job, matrix->type, x->ndim, x->shape, &rounded) != OPDOCK_OK ||
        job->host->call(job, 0, args, OPDOCK_COPY_OUT + 1) != OPDOCK_OK)
        return "x cannot be copied";
    matrix->first = (void *)((uintptr_t)rounded.data + rounded.byte_offset);
    return NULL;
}

static const char *read_call(const opdock_job *job, struct matmul *matmul) {
    const opdock_linear_call call = opdock_linear_of(job);
    const opdock_arg *const tensors[MATRICES] = {
        call.weight, call.x, call.residual ? call.residual : call.out, call.out};
    *matmul = (struct matmul){.bias = call.bias ? call.bias->first : NULL,
                              .has_residual = call.residual != NULL,
                              .may_round = call.precision != OPDOCK_PRECISION_FULL};
    if (call.ids)
        return "it takes no ids";
    if (call.norm_weight || call.activation || call.gated || call.up)
        return "it fuses only a bias and a residual";
    const bool rounds_x =
        matmul->may_round && call.x->type == OPDOCK_F32 && opdock_is_half(call.weight->type);
    if (call.weight->type != call.x->type && !rounds_x)
        return "it needs a weight of x's dtype, or of 16 bits that `precision` lets it round x to";
    if (!call.depth || !call.out->count)
        return "the call is empty";
    for (int i = 0; i < MATRICES; i++)
        if (!read_matrix(tensors[i], &matmul->matrices[i]))
            return "it needs at most 2 million contiguous rows, that follow each other evenly";
    if (matmul->matrices[RESIDUAL].stride != matmul->matrices[OUT].stride)
        return "it needs a residual with the strides of out";
    if (call.bias && !can_add_bias(call.bias, matmul))
        return "a bias needs several tokens, x's dtype up to f32, and all rows aligned to 16 bytes";
    const char *refusal = rounds_x ? round_x(job, matmul) : NULL;
    return refusal ? refusal : cublas_load();
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    struct matmul matmul;
    *scratch_bytes = (size_t)job->flags[FLAG_WORKSPACE_BYTES];
    return read_call(job, &matmul);
}

static opdock_status run(const opdock_job *job) {
    struct matmul matmul;
    cublasLtHandle_t handle = NULL;
    const char *refusal = read_call(job, &matmul);
    if (refusal)
        return job->host->fail(OPDOCK_ERROR_DEVICE, "%s", refusal);
    cublasStatus_t status = cublas_handle(opdock_cuda_of(job)->ordinal, &handle);
    if (status == CUBLAS_STATUS_SUCCESS)
        status = matmul_run(handle, &matmul, job->scratch,
                            (uint64_t)job->flags[FLAG_WORKSPACE_BYTES], job->stream);
    return status == CUBLAS_STATUS_SUCCESS
               ? OPDOCK_OK
               : job->host->fail(status == CUBLAS_STATUS_ALLOC_FAILED ? OPDOCK_ERROR_MEMORY
                                                                      : OPDOCK_ERROR_DEVICE,
                                 "cuBLASLt: %s", cublas.GetStatusString(status));
}

const opdock_impl linear_impl = {.size = sizeof linear_impl,
                                 .name = "matmul",
                                 .op = "linear",
                                 .kind = "cuda",
                                 .fixed_priority = PRIORITY,
                                 .accepts = accepts,
                                 .run = run,
                                 .calls = OPDOCK_WORDS("copy"),
                                 .types = OPDOCK_FLOAT_TYPES};
