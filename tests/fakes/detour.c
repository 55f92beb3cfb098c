/* A sound plugin that needs scratch on cuda: it copies dense tensors by way of it. */
#include <opdock/plugin.h>

#include <cuda_runtime_api.h>

static size_t bytes_of(const opdock_arg *tensor) {
    return (size_t)(tensor->count * opdock_type_size(tensor->type));
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    *scratch_bytes = bytes_of(&job->args[1]);
    bool fits =
        job->args[0].dense && job->args[1].dense && job->args[0].count == job->args[1].count;
    return fits ? NULL : "not dense";
}

static opdock_status run(const opdock_job *job) {
    size_t bytes = bytes_of(&job->args[1]);
    cudaError_t error = cudaMemcpyAsync(job->scratch, job->args[0].first, bytes,
                                        cudaMemcpyDeviceToDevice, job->stream);
    if (error == cudaSuccess)
        error = cudaMemcpyAsync(job->args[1].first, job->scratch, bytes, cudaMemcpyDeviceToDevice,
                                job->stream);
    return error ? job->host->fail(OPDOCK_ERROR_DEVICE, "%s", cudaGetErrorString(error))
                 : OPDOCK_OK;
}

opdock_status opdock_plugin_entry(const opdock_host *host, const opdock_plugin **plugin) {
    static const opdock_impl copy = {.size = sizeof copy,
                                     .name = "copy",
                                     .op = "copy",
                                     .kind = "cuda",
                                     .accepts = accepts,
                                     .run = run};
    static const opdock_impl *const impls[] = {&copy, NULL};
    static const opdock_plugin self = {
        .size = sizeof self, .abi = OPDOCK_ABI, .name = "detour", .impls = impls};
    (void)host;
    *plugin = &self;
    return OPDOCK_OK;
}
