/* Describes a call's tensors to TMA, and starts the Hopper kernel. */
#include "hopper.h"
#include "loaded.h"
#include "ways.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

static __typeof__(cuTensorMapEncodeTiled) *encode_map;

static void find_encode_map(void) {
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
    pthread_once(&once, find_encode_map);
    return encode_map ? NULL : "the driver has no tensor maps";
}

/* A tensor as TMA sees it: elements, lines, heads and batch entries. */
struct lines {
    const void *first;
    int64_t sizes[4], steps[4];
};

static struct lines lines_of(const struct attention_work *work, int map) {
    const opdock_heads *all[] = {[MAP_Q] = &work->plan.q,
                                 [MAP_K] = &work->plan.k,
                                 [MAP_V] = &work->plan.v,
                                 [MAP_OUT] = &work->plan.out};
    const opdock_heads *of = all[map];
    const int64_t *shape = of->arg->shape;
    const bool turned = map == MAP_V && work->transposed;
    return (struct lines){
        of->arg->first,
        {shape[turned ? 2 : 3], shape[turned ? 3 : 2], of->head ? shape[1] : 1,
         of->batch ? shape[0] : 1},
        {turned ? of->row : of->column, turned ? of->column : of->row, of->head, of->batch}};
}

static bool tma_can_step(struct lines tensor) {
    for (int axis = 1; axis < 4; axis++)
        if (tensor.sizes[axis] > 1 && (tensor.steps[axis] <= 0 || tensor.steps[axis] >> 40))
            return false;
    return true;
}

const char *hopper_refusal(const struct attention_work *work) {
    const opdock_attention_plan *plan = &work->plan;
    const char *refusal = tensor_cores_refusal(work);
    if (refusal)
        return refusal;
    if (plan->depth > HOPPER_MOST_FEATURES || plan->value_depth > HOPPER_MOST_FEATURES ||
        plan->value_depth % 8)
        return "it takes up to 128 features, and those of v in eights";
    if (work->mask_bytes > 2)
        return "it takes a mask of bool or of q's dtype, whose keys are adjacent";
    if (work->mask_bytes < 2 && work->early_scale != 1)
        return "it takes a scale from 2^-60 to 2^60";
    bool mapped = work->wide_q && work->wide_k && work->wide_v && work->wide_out;
    for (int map = 0; map < MAPS; map++)
        mapped = mapped && tma_can_step(lines_of(work, map));
    return mapped ? NULL
                  : "it needs lines of adjacent elements, positive multiples of 16 bytes apart";
}

/* Blocks count the items that they take, if those differ in length and there are some to spare.
 * Where the keys are cut, the scratch holds partial results instead. */
size_t hopper_scratch_bytes(const opdock_job *job, const struct attention_work *work) {
    const bool uneven = (work->plan.causal || work->plan.kv_len.arg) && work->cut.parts == 1;
    return uneven && work->cut.groups > opdock_cuda_of(job)->multiprocessors ? sizeof(uint32_t) : 0;
}

static CUresult encode(struct hopper_work *all, int map, int32_t box_lines) {
    const struct lines tensor = lines_of(&all->work, map);
    cuuint64_t sizes[4];
    cuuint64_t steps[4];
    for (int axis = 0; axis < 4; axis++) {
        sizes[axis] = (cuuint64_t)tensor.sizes[axis];
        steps[axis] = tensor.steps[axis] > 0 ? (cuuint64_t)tensor.steps[axis] : 16;
    }
    all->last_head[map] = (int32_t)tensor.sizes[2] - 1;
    all->last_batch[map] = (int32_t)tensor.sizes[3] - 1;
    return encode_map(&all->maps[map], CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, (void *)tensor.first,
                      sizes, steps + 1, (cuuint32_t[]){BOX_ELEMENTS, (cuuint32_t)box_lines, 1, 1},
                      (cuuint32_t[]){1, 1, 1, 1}, CU_TENSOR_MAP_INTERLEAVE_NONE,
                      CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

/* Sections are about equal, since a short last one would leave multiprocessors idle. */
static uint32_t section_heads(const opdock_job *job, const opdock_attention_plan *plan) {
    const int64_t heads = plan->batches * plan->key_heads;
    const int64_t fitting =
        job->flags[FLAG_SECTION_BYTES] / (2 * plan->keys * (plan->depth + plan->value_depth));
    const int64_t sections = fitting ? divide_up(heads, fitting) : heads;
    return (uint32_t)(divide_up(heads, sections) * plan->group);
}

opdock_status start_hopper(const opdock_job *job, const struct attention_work *work,
                           const struct attention_kernel *kernel) {
    const int32_t box_lines[] = {[MAP_Q] = kernel->block_rows,
                                 [MAP_K] = kernel->tile_keys,
                                 [MAP_V] =
                                     work->transposed ? kernel->slice_features : kernel->tile_keys,
                                 [MAP_OUT] = OUT_BOX_LINES};
    const int64_t multiprocessors = opdock_cuda_of(job)->multiprocessors;
    struct hopper_work all = {.work = *work, .section_heads = section_heads(job, &work->plan)};
    for (int map = 0; map < MAPS; map++) {
        const CUresult result = encode(&all, map, box_lines[map]);
        if (result != CUDA_SUCCESS)
            return job->host->fail(OPDOCK_ERROR_DEVICE, "making a tensor map: CUresult %d", result);
    }
    if (hopper_scratch_bytes(job, work)) {
        all.taken = job->scratch;
        const cudaError_t error = cudaMemsetAsync(all.taken, 0, sizeof *all.taken, job->stream);
        if (error != cudaSuccess)
            return cuda_status(job->host, error, "clearing a count");
    }
    return start_kernel(job, kernel->function, &all,
                        (struct grid){least_of(work->cut.groups, multiprocessors), kernel->threads,
                                      kernel->shared_bytes});
}
