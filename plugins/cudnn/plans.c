#include "plans.h"

#include "repair.h"

#include <opdock/sdk/library.h>

#include <cuda.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PLANS = 4096, MAX_ENGINES = 8 };

/* It also guards the handles, each of which holds one stream at a time. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct plan *plans;
static int plan_count;

static cudnnHandle_t earlier_handle(int32_t ordinal) {
    for (const struct plan *plan = plans; plan; plan = plan->next)
        if (plan->problem.ordinal == ordinal && plan->handle)
            return plan->handle;
    return NULL;
}

/* The op promises the same bits from each run, and sums in f32. */
static bool keeps_contract(struct builder *builder, descriptor configuration) {
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    descriptor engine = make(builder, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    get(builder, configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
        &engine);
    const int64_t count = get(builder, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                              CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT, notes);
    for (int64_t i = 0; i < count; i++)
        if (notes[i] == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
            notes[i] == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION)
            return false;
    return true;
}

static bool try_engine(struct plan *plan, descriptor configuration) {
    struct builder *builder = &plan->builder;
    const int kept = builder->count;
    if (keeps_contract(builder, configuration)) {
        descriptor execution = make(builder, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
        /* cuDNN's own frontend still sets it. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
        set(builder, execution, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1,
            &plan->handle);
#pragma GCC diagnostic pop
        attach(builder, execution, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
        plan->execution = finalize(builder, execution);
        if (get(builder, execution, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
                &plan->workspace_bytes))
            return true;
    }
    destroy_after(builder, kept);
    builder->status = CUDNN_STATUS_SUCCESS;
    return false;
}

/* Takes the first of cuDNN's choices that works. */
static bool choose_engine(struct plan *plan) {
    struct builder *builder = &plan->builder;
    const cudnnBackendHeurMode_t mode = CUDNN_HEUR_MODE_A;
    descriptor graph = attention_graph(builder, plan->handle, &plan->problem);
    descriptor heuristics = make(builder, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    attach(builder, heuristics, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
    set(builder, heuristics, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode);
    descriptor configurations[MAX_ENGINES];
    for (int i = 0; i < MAX_ENGINES; i++)
        configurations[i] = make(builder, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    const int64_t count = get(builder, finalize(builder, heuristics), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                              CUDNN_TYPE_BACKEND_DESCRIPTOR, MAX_ENGINES, configurations);
    for (int64_t i = 0; i < count; i++)
        if (try_engine(plan, configurations[i]))
            return true;
    destroy_after(builder, 0);
    return false;
}

static const char *make_plan(struct plan *plan) {
    if (!repair_loads())
        return "this build has no code that the driver may load for this GPU";
    if (!plan->handle && cudnn.Create(&plan->handle) != CUDNN_STATUS_SUCCESS) {
        plan->handle = NULL;
        return "cuDNN does not start on this GPU";
    }
    return choose_engine(plan) ? NULL : "cuDNN has no engine for it";
}

/* The thread gets its own context back, or none. The call may come during a graph's capture, when
 * only the relaxed mode lets it allocate. */
static const char *make_plan_on_its_gpu(struct plan *plan) {
    __typeof__(cuCtxGetCurrent) *get_context = NULL;
    __typeof__(cuCtxSetCurrent) *set_context = NULL;
    const opdock_symbol symbols[] = {{"cuCtxGetCurrent", &get_context},
                                     {"cuCtxSetCurrent", &set_context}};
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    CUcontext previous = NULL;
    if (!opdock_library_load("libcuda.so.1", symbols, 2, NULL, 0) ||
        get_context(&previous) != CUDA_SUCCESS ||
        cudaSetDevice(plan->problem.ordinal) != cudaSuccess)
        return "cuDNN finds no such GPU";
    cudaThreadExchangeStreamCaptureMode(&mode);
    const char *refusal = make_plan(plan);
    cudaThreadExchangeStreamCaptureMode(&mode);
    set_context(previous);
    return refusal;
}

static const struct plan *find_or_add(const struct problem *problem) {
    for (const struct plan *plan = plans; plan; plan = plan->next)
        if (memcmp(&plan->problem, problem, sizeof *problem) == 0)
            return plan;
    struct plan *added = plan_count < MAX_PLANS ? calloc(1, sizeof *added) : NULL;
    if (!added)
        return NULL;
    added->problem = *problem;
    added->handle = earlier_handle(problem->ordinal);
    added->refusal = make_plan_on_its_gpu(added);
    added->next = plans;
    plans = added;
    plan_count++;
    return added;
}

const struct plan *plan_for(const struct problem *problem) {
    pthread_mutex_lock(&lock);
    const struct plan *plan = find_or_add(problem);
    pthread_mutex_unlock(&lock);
    return plan;
}

cudnnStatus_t run_plan(const struct plan *plan, void *const *arguments, void *workspace,
                       cudaStream_t stream) {
    const int count = argument_count(&plan->problem);
    int64_t ids[ARGUMENTS];
    for (int i = 0; i < ARGUMENTS; i++)
        ids[i] = i + 1;
    struct builder builder = {0};
    descriptor pack = make(&builder, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    set(&builder, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, ids);
    set(&builder, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count,
        arguments);
    set(&builder, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace);
    finalize(&builder, pack);
    pthread_mutex_lock(&lock);
    if (builder.status == CUDNN_STATUS_SUCCESS)
        builder.status = cudnn.SetStream(plan->handle, stream);
    if (builder.status == CUDNN_STATUS_SUCCESS)
        builder.status = cudnn.BackendExecute(plan->handle, plan->execution, pack);
    pthread_mutex_unlock(&lock);
    destroy_after(&builder, 0);
    return builder.status;
}
