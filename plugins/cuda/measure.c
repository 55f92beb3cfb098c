/* Times work as a graph, so that the host's launches stay out of the figure. */
#include "plugin.h"

static cudaError_t replay(cudaGraph_t graph, cudaStream_t stream, float *milliseconds) {
    cudaGraphExec_t runnable = NULL;
    cudaEvent_t ends[2] = {NULL, NULL}; /* of the run that warms up, and of the one that counts */
    cudaError_t error = cudaGraphInstantiate(&runnable, graph, 0);
    for (int run = 0; run < 2 && error == cudaSuccess; run++) {
        error = cudaEventCreate(&ends[run]);
        if (error == cudaSuccess)
            error = cudaGraphLaunch(runnable, stream);
        if (error == cudaSuccess)
            error = cudaEventRecord(ends[run], stream);
    }
    if (error == cudaSuccess)
        error = cudaStreamSynchronize(stream);
    if (error == cudaSuccess)
        error = cudaEventElapsedTime(milliseconds, ends[0], ends[1]);
    for (int run = 0; run < 2; run++)
        if (ends[run])
            cudaEventDestroy(ends[run]);
    if (runnable)
        cudaGraphExecDestroy(runnable);
    return error;
}

opdock_status measure_graph(const opdock_host *host, opdock_work *work, void *user,
                            double *seconds) {
    cudaStream_t stream = NULL;
    cudaGraph_t graph = NULL;
    float milliseconds = 0;
    opdock_status status = OPDOCK_OK;
    cudaError_t error = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    if (error == cudaSuccess)
        error = cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
    if (error == cudaSuccess) {
        status = work(user, stream);
        error = cudaStreamEndCapture(stream, &graph);
    }
    if (error == cudaSuccess && status == OPDOCK_OK)
        error = replay(graph, stream, &milliseconds);
    if (graph)
        cudaGraphDestroy(graph);
    if (stream)
        cudaStreamDestroy(stream);
    if (error == cudaSuccess && status == OPDOCK_OK)
        *seconds = 1e-3 * (double)milliseconds;
    return status == OPDOCK_OK ? cuda_status(host, error, "running a graph") : status;
}
