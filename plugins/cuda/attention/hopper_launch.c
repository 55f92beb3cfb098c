/* Builds a call's TMA tensor maps and launches the Hopper kernel. */
#include "hopper.h"
#include "launch.h"
#include "loaded.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

static __typeof__(cuTensorMapEncodeTiled) *encode_map;

static void load_encode_map(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
    void *found = driver ? dlsym(driver, "cuTensorMapEncodeTiled") : NULL;
    memcpy(&encode_map, &found, sizeof found);
}

const char *hopper_available(const opdock_job *job) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (kernels_available(job))
        return kernels_available(job);
    if (opdock_cuda_of(job)->capability != 90)
        return "it needs compute capability 9.0";
    if (!loaded_code_of(job)->is_sm_90a)
        return "it needs machine code for sm_90a, and the driver loaded other code";
    pthread_once(&once, load_encode_map);
    return encode_map ? NULL : "the driver has no tensor maps";
}

/* A tensor as TMA sees it. The axes are element, line, head and batch; strides are in bytes. */
struct tma_tensor {
    const void *first;
    int64_t sizes[4], strides[4];
};

static struct tma_tensor tma_tensor_of(const struct attention_args *args, int map) {
    const opdock_heads *tensors[] = {[MAP_Q] = &args->plan.q,
                                     [MAP_K] = &args->plan.k,
                                     [MAP_V] = &args->plan.v,
                                     [MAP_OUT] = &args->plan.out};
    const opdock_heads *tensor = tensors[map];
    const int64_t *shape = tensor->arg->shape;
    const bool transposed = map == MAP_V && args->v_transposed;
    return (struct tma_tensor){tensor->arg->first,
                               {shape[transposed ? 2 : 3], shape[transposed ? 3 : 2],
                                tensor->head ? shape[1] : 1, tensor->batch ? shape[0] : 1},
                               {transposed ? tensor->row : tensor->column,
                                transposed ? tensor->column : tensor->row, tensor->head,
                                tensor->batch}};
}

static bool tma_takes_strides(struct tma_tensor tensor) {
    for (int axis = 1; axis < 4; axis++)
        if (tensor.sizes[axis] > 1 && (tensor.strides[axis] <= 0 || tensor.strides[axis] >> 40))
            return false;
    return true;
}

const char *hopper_refusal(const struct attention_args *args) {
    const opdock_attention_plan *plan = &args->plan;
    const char *refusal = tensor_cores_refusal(args);
    if (refusal)
        return refusal;
    if (plan->depth > HOPPER_MAX_HEAD_DIM || plan->value_depth > HOPPER_MAX_HEAD_DIM ||
        plan->value_depth % 8)
        return "it takes up to 128 features, and those of v in eights";
    if (args->mask_bytes > 2)
        return "it takes a mask of bool or of q's dtype, whose keys are adjacent";
    if (args->mask_bytes < 2 && args->early_scale != 1)
        return "it takes a scale from 2^-60 to 2^60";
    bool mapped = args->aligned_q && args->aligned_k && args->aligned_v && args->aligned_out;
    for (int map = 0; map < MAPS; map++)
        mapped = mapped && tma_takes_strides(tma_tensor_of(args, map));
    return mapped ? NULL
                  : "it needs lines of adjacent elements, positive multiples of 16 bytes apart";
}

/* Blocks take work items from a counter if the items differ in length and outnumber the SMs. When
 * the keys are split, the scratch holds partial results instead. */
size_t hopper_scratch_bytes(const opdock_job *job, const struct attention_args *args) {
    const bool uneven = (args->plan.causal || args->plan.kv_len.arg) && args->cut.parts == 1;
    return uneven && args->cut.groups > opdock_cuda_of(job)->multiprocessors ? sizeof(uint32_t) : 0;
}

static CUresult encode(struct hopper_args *hopper, int map, int32_t box_lines) {
    const struct tma_tensor tensor = tma_tensor_of(&hopper->base, map);
    cuuint64_t sizes[4];
    cuuint64_t strides[4];
    for (int axis = 0; axis < 4; axis++) {
        sizes[axis] = (cuuint64_t)tensor.sizes[axis];
        strides[axis] = tensor.strides[axis] > 0 ? (cuuint64_t)tensor.strides[axis] : 16;
    }
    hopper->last_head[map] = (int32_t)tensor.sizes[2] - 1;
    hopper->last_batch[map] = (int32_t)tensor.sizes[3] - 1;
    return encode_map(&hopper->maps[map], CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, (void *)tensor.first,
                      sizes, strides + 1, (cuuint32_t[]){BOX_ELEMENTS, (cuuint32_t)box_lines, 1, 1},
                      (cuuint32_t[]){1, 1, 1, 1}, CU_TENSOR_MAP_INTERLEAVE_NONE,
                      CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

/* Splits the heads into sections whose K and V fit in L2. The sections are about equal, since a
 * short last one would leave SMs idle. */
static uint32_t section_heads(const opdock_job *job, const opdock_attention_plan *plan) {
    const int64_t heads = plan->batches * plan->key_heads;
    const int64_t heads_in_l2 =
        job->flags[FLAG_SECTION_BYTES] / (2 * plan->keys * (plan->depth + plan->value_depth));
    const int64_t sections = heads_in_l2 ? divide_up(heads, heads_in_l2) : heads;
    return (uint32_t)(divide_up(heads, sections) * plan->group);
}

opdock_status launch_hopper(const opdock_job *job, const struct attention_args *args,
                            const struct attention_kernel *kernel) {
    const int32_t box_lines[] = {[MAP_Q] = kernel->block_rows,
                                 [MAP_K] = kernel->tile_keys,
                                 [MAP_V] = args->v_transposed ? kernel->slice_features
                                                              : kernel->tile_keys,
                                 [MAP_OUT] = OUT_BOX_LINES};
    const int64_t multiprocessors = opdock_cuda_of(job)->multiprocessors;
    struct hopper_args hopper = {.base = *args, .section_heads = section_heads(job, &args->plan)};
    for (int map = 0; map < MAPS; map++) {
        const CUresult result = encode(&hopper, map, box_lines[map]);
        if (result != CUDA_SUCCESS)
            return job->host->fail(OPDOCK_ERROR_DEVICE, "making a tensor map: CUresult %d", result);
    }
    if (hopper_scratch_bytes(job, args)) {
        hopper.item_counter = job->scratch;
        const cudaError_t error =
            cudaMemsetAsync(hopper.item_counter, 0, sizeof *hopper.item_counter, job->stream);
        if (error != cudaSuccess)
            return cuda_status(job->host, error, "clearing a count");
    }
    return start_kernel(job, kernel->function, &hopper,
                        (struct grid){least_of(args->cut.groups, multiprocessors), kernel->threads,
                                      kernel->shared_bytes});
}
