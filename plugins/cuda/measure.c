/* Times work as a graph, so that the host's launches stay out of the figure.
 *
 * To make a graph ready may wait for the whole GPU, where another rank's graph would be waiting for
 * this one. So none is launched while another thread is still preparing its own. */
#include "plugin.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t all_prepared = PTHREAD_COND_INITIALIZER;
static int preparing;
static uint64_t rounds;

static void begin_preparing(void) {
    pthread_mutex_lock(&lock);
    preparing++;
    pthread_mutex_unlock(&lock);
}

static void await_all_prepared(void) {
    pthread_mutex_lock(&lock);
    const uint64_t own = rounds;
    if (--preparing == 0) {
        rounds++;
        pthread_cond_broadcast(&all_prepared);
    }
    while (rounds == own)
        pthread_cond_wait(&all_prepared, &lock);
    pthread_mutex_unlock(&lock);
}

struct replay {
    cudaStream_t stream;
    cudaGraphExec_t runnable;
    cudaEvent_t ends[2]; /* of the run that warms up, and of the one that counts */
};

static cudaError_t prepare(struct replay *replay, cudaGraph_t graph) {
    cudaError_t error = cudaGraphInstantiate(&replay->runnable, graph, 0);
    if (error == cudaSuccess)
        error = cudaGraphUpload(replay->runnable, replay->stream);
    for (int run = 0; run < 2 && error == cudaSuccess; run++) {
        error = cudaEventCreate(&replay->ends[run]);
        if (error == cudaSuccess) /* its first record may allocate */
            error = cudaEventRecord(replay->ends[run], replay->stream);
    }
    return error == cudaSuccess ? cudaStreamSynchronize(replay->stream) : error;
}

static cudaError_t run_twice(const struct replay *replay, float *milliseconds) {
    cudaError_t error = cudaSuccess;
    for (int run = 0; run < 2 && error == cudaSuccess; run++) {
        error = cudaGraphLaunch(replay->runnable, replay->stream);
        if (error == cudaSuccess)
            error = cudaEventRecord(replay->ends[run], replay->stream);
    }
    if (error == cudaSuccess)
        error = cudaStreamSynchronize(replay->stream);
    return error == cudaSuccess
               ? cudaEventElapsedTime(milliseconds, replay->ends[0], replay->ends[1])
               : error;
}

static void release(const struct replay *replay) {
    for (int run = 0; run < 2; run++)
        if (replay->ends[run])
            cudaEventDestroy(replay->ends[run]);
    if (replay->runnable)
        cudaGraphExecDestroy(replay->runnable);
    if (replay->stream)
        cudaStreamDestroy(replay->stream);
}

opdock_status measure_graph(const opdock_host *host, opdock_work *work, void *user,
                            double *seconds) {
    struct replay replay = {0};
    cudaGraph_t graph = NULL;
    float milliseconds = 0;
    opdock_status status = OPDOCK_OK;
    begin_preparing();
    cudaError_t error = cudaStreamCreateWithFlags(&replay.stream, cudaStreamNonBlocking);
    if (error == cudaSuccess)
        error = cudaStreamBeginCapture(replay.stream, cudaStreamCaptureModeThreadLocal);
    if (error == cudaSuccess) {
        status = work(user, replay.stream);
        error = cudaStreamEndCapture(replay.stream, &graph);
    }
    if (error == cudaSuccess && status == OPDOCK_OK)
        error = prepare(&replay, graph);
    await_all_prepared();
    if (error == cudaSuccess && status == OPDOCK_OK)
        error = run_twice(&replay, &milliseconds);
    release(&replay);
    if (graph)
        cudaGraphDestroy(graph);
    if (error == cudaSuccess && status == OPDOCK_OK)
        *seconds = 1e-3 * (double)milliseconds;
    return status == OPDOCK_OK ? cuda_status(host, error, "running a graph") : status;
}
