/* Broadcasts the shapes of a pointwise call. */
#include <opdock/sdk/pointwise.h>
#include <opdock/sdk/text.h>

static opdock_status mismatch(const opdock_job *job, const opdock_arg *late, int32_t back) {
    const opdock_arg *early = job->args;
    while (early->ndim < back || early->shape[early->ndim - back] == 1)
        early++;
    return job->host->fail(OPDOCK_ERROR_VALUE, "%s and %s do not broadcast",
                           opdock_spell(early->type, early->ndim, early->shape).text,
                           opdock_spell(late->type, late->ndim, late->shape).text);
}

opdock_status opdock_broadcast(const opdock_job *job, uint32_t count, opdock_shape *out) {
    const opdock_arg *args = job->args;
    int32_t ndim = 0;
    for (uint32_t i = 0; i < count; i++)
        ndim = args[i].ndim > ndim ? args[i].ndim : ndim;
    out->ndim = ndim;
    for (int32_t back = 1; back <= ndim; back++) {
        int64_t length = 1;
        for (const opdock_arg *arg = args; arg < args + count; arg++) {
            int64_t own = back <= arg->ndim ? arg->shape[arg->ndim - back] : 1;
            if (own == 1 || own == length)
                continue;
            if (length != 1)
                return mismatch(job, arg, back);
            length = own;
        }
        out->shape[ndim - back] = length;
    }
    return OPDOCK_OK;
}
