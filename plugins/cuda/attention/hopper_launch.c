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

static const char *refusal_for(const struct attention_args *args) {
    const opdock_attention_plan *plan = &args->plan;
    if (plan->value_depth % 8)
        return "it takes the features of v in eights";
    if (!plan->k.arg->count || !plan->keys)
        return "it needs a key, and a feature of k";
    if (plan->page_size % 8)
        return "it takes pages of a multiple of 8 keys";
    if (args->mask_bytes > 2)
        return "it takes a mask of bool or of the products' dtype, whose keys are adjacent";
    return NULL;
}

static CUresult encode(struct hopper_args *hopper, int map, const struct tma_tensor *tensor,
                       int32_t box_lines) {
    cuuint64_t sizes[4];
    cuuint64_t strides[4];
    for (int axis = 0; axis < 4; axis++) {
        sizes[axis] = (cuuint64_t)tensor->sizes[axis];
        strides[axis] = tensor->sizes[axis] > 1 ? (cuuint64_t)tensor->strides[axis] : 16;
    }
    hopper->last_head[map] = (int32_t)tensor->sizes[2] - 1;
    hopper->last_batch[map] = (int32_t)tensor->sizes[3] - 1;
    return encode_map(&hopper->maps[map], CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, (void *)tensor->first,
                      sizes, strides + 1, (cuuint32_t[]){BOX_ELEMENTS, (cuuint32_t)box_lines, 1, 1},
                      (cuuint32_t[]){1, 1, 1, 1}, CU_TENSOR_MAP_INTERLEAVE_NONE,
                      CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static opdock_status launch(const struct pass *pass, const struct tma_tensor *tensors,
                            uint32_t *item_counter) {
    const opdock_job *job = pass->job;
    const opdock_attention_plan *plan = &pass->args.plan;
    const struct attention_kernel *kernel = &pass->kernel;
    const int64_t key_bytes = 2 * (plan->depth + plan->value_depth);
    struct hopper_args hopper = {
        .base = pass->args,
        .box_keys = plan->paged
                        ? 1 << __builtin_ctzll((uint64_t)(plan->page_size | kernel->tile_keys))
                        : kernel->tile_keys,
        .section_keys = (uint32_t)(job->flags[FLAG_SECTION_BYTES] / key_bytes)};
    hopper.item_counter = item_counter;
    const int32_t box_lines[] = {[MAP_Q] = kernel->block_rows,
                                 [MAP_K] = hopper.box_keys,
                                 [MAP_V] = pass->args.v_transposed ? kernel->slice_features
                                                                   : hopper.box_keys,
                                 [MAP_OUT] = OUT_BOX_LINES};
    for (int map = 0; map < MAPS; map++) {
        const CUresult result = encode(&hopper, map, &tensors[map], box_lines[map]);
        if (result != CUDA_SUCCESS)
            return job->host->fail(OPDOCK_ERROR_DEVICE, "making a tensor map: CUresult %d", result);
    }
    return start_kernel(
        job, kernel->function, &hopper,
        (struct grid){least_of(pass->args.cut.groups, opdock_cuda_of(job)->multiprocessors),
                      kernel->threads, kernel->shared_bytes});
}

opdock_status hopper_pass(struct pass *pass) {
    const opdock_attention_plan *plan = &pass->args.plan;
    struct tma_tensor tensors[MAPS];
    pass->refusal = refusal_for(&pass->args);
    opdock_status status = pass->refusal ? OPDOCK_OK : hopper_tensors(pass, tensors);
    if (status != OPDOCK_OK || pass->refusal)
        return status;
    pass->kernel = hopper_kernel_for(&pass->args, pass->job);
    cut_pass(pass, (struct cut_options){.one_head_per_block = true});
    /* Blocks take work items from a counter if the items differ in length and outnumber the SMs. */
    const bool uneven = plan->causal || plan->kv_len.arg || plan->ragged || plan->mask.arg;
    uint32_t *counter = uneven && pass->args.cut.groups > opdock_cuda_of(pass->job)->multiprocessors
                            ? reserve_scratch(pass, sizeof *counter)
                            : NULL;
    status = prepare_pass(pass, 1, counter);
    if (status != OPDOCK_OK || !pass->launches)
        return status;
    status = launch(pass, tensors, counter);
    return status == OPDOCK_OK ? join_pass(pass) : status;
}
