/* Times work as a CUDA graph, which leaves the host's launch overhead out.
 *
 * Preparing a graph may wait for the whole GPU, and would deadlock with another rank's running
 * graph that waits for this rank. So no thread launches while another is still preparing. */
#include "plugin.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t all_prepared = PTHREAD_COND_INITIALIZER;
static int preparing;
static uint64_t generation;

static void begin_preparing(void) {
    pthread_mutex_lock(&lock);
    preparing++;
    pthread_mutex_unlock(&lock);
}

static void await_all_prepared(void) {
    pthread_mutex_lock(&lock);
    const uint64_t own_generation = generation;
    if (--preparing == 0) {
        generation++;
        pthread_cond_broadcast(&all_prepared);
    }
    while (generation == own_generation)
        pthread_cond_wait(&all_prepared, &lock);
    pthread_mutex_unlock(&lock);
}

struct timed_graph {
    cudaStream_t stream;
    cudaGraphExec_t exec;
    cudaEvent_t ends[2]; /* of the warm-up run and of the timed run */
};

static cudaError_t prepare(struct timed_graph *timed, cudaGraph_t graph) {
    cudaError_t error = cudaGraphInstantiate(&timed->exec, graph, 0);
    if (error == cudaSuccess)
        error = cudaGraphUpload(timed->exec, timed->stream);
    for (int run = 0; run < 2 && error == cudaSuccess; run++) {
        error = cudaEventCreate(&timed->ends[run]);
        if (error == cudaSuccess) /* an event's first record may allocate */
            error = cudaEventRecord(timed->ends[run], timed->stream);
    }
    return error == cudaSuccess ? cudaStreamSynchronize(timed->stream) : error;
}

static cudaError_t run_twice(const struct timed_graph *timed, float *milliseconds) {
    cudaError_t error = cudaSuccess;
    for (int run = 0; run < 2 && error == cudaSuccess; run++) {
        error = cudaGraphLaunch(timed->exec, timed->stream);
        if (error == cudaSuccess)
            error = cudaEventRecord(timed->ends[run], timed->stream);
    }
    if (error == cudaSuccess)
        error = cudaStreamSynchronize(timed->stream);
    return error == cudaSuccess ? cudaEventElapsedTime(milliseconds, timed->ends[0], timed->ends[1])
                                : error;
}

static void release(const struct timed_graph *timed) {
    for (int run = 0; run < 2; run++)
        if (timed->ends[run])
            cudaEventDestroy(timed->ends[run]);
    if (timed->exec)
        cudaGraphExecDestroy(timed->exec);
    if (timed->stream)
        cudaStreamDestroy(timed->stream);
}

opdock_status measure_graph(const opdock_host *host, opdock_work *work, void *user,
                            double *seconds) {
    struct timed_graph timed = {0};
    cudaGraph_t graph = NULL;
    float milliseconds = 0;
    opdock_status status = OPDOCK_OK;
    begin_preparing();
    cudaError_t error = cudaStreamCreateWithFlags(&timed.stream, cudaStreamNonBlocking);
    if (error == cudaSuccess)
        error = cudaStreamBeginCapture(timed.stream, cudaStreamCaptureModeThreadLocal);
    if (error == cudaSuccess) {
        status = work(user, timed.stream);
        error = cudaStreamEndCapture(timed.stream, &graph);
    }
    if (error == cudaSuccess && status == OPDOCK_OK)
        error = prepare(&timed, graph);
    await_all_prepared();
    if (error == cudaSuccess && status == OPDOCK_OK)
        error = run_twice(&timed, &milliseconds);
    release(&timed);
    if (graph)
        cudaGraphDestroy(graph);
    if (error == cudaSuccess && status == OPDOCK_OK)
        *seconds = 1e-3 * (double)milliseconds;
    return status == OPDOCK_OK ? cuda_status(host, error, "running a graph") : status;
}
