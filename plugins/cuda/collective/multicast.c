/* The multicast (NVLS) transport: each rank's stage is bound to one multicast object, through which
 * the switch sums and broadcasts. The rest is a link of peers.c's with a small workspace. A dtype
 * is offered only if every rank sums it rightly at set-up. */
#include "driver.h"

#include <opdock/ops.h>
#include <opdock/sdk/number.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CONTROL_BYTES = 256 << 10, LONGEST_TEST_SECONDS = 10 };

struct link {
    struct channel channel;
    void *inner; /* peers.c's */
    struct driver driver;
    struct mapping own, all; /* the rank's memory, and the multicast object */
    bool bound;
    uint32_t types; /* bit t: the test of type t passed */
};

static const char *find_driver(const opdock_job *job, struct driver *driver) {
    int supported = 0;
    const char *lack = kernels_available(job);
    if (lack)
        return lack;
    if (driver_find(driver, job) && driver->knows_multicast)
        driver->cuDeviceGetAttribute(&supported, CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED,
                                     driver->device);
    return supported ? NULL : "the GPU reports no multicast";
}

/* From PTX for a GPU before 9.0, which a later one may load, the kernel is empty. It needs the
 * device to be current. */
static const char *find_code(void) {
    struct cudaFuncAttributes loaded = {0};
    if (cudaFuncGetAttributes(&loaded, find_sum_kernel(MULTICAST, OPDOCK_F32, false)) !=
        cudaSuccess)
        (void)cudaGetLastError();
    return loaded.ptxVersion >= 90
               ? NULL
               : "its kernels need code for compute capability 9.0, and older code was loaded";
}

const char *multicast_available(const opdock_job *job) {
    struct driver driver;
    return find_driver(job, &driver);
}

static bool is_summed(opdock_type type) {
    return opdock_is_half(type) || type == OPDOCK_F32;
}

const char *multicast_refusal(const opdock_job *job) {
    const struct link *link = job->link;
    const opdock_type type = job->args[OPDOCK_ALL_REDUCE_X].type;
    if (!is_summed(type))
        return "it takes f16, bf16 and f32";
    return !link || (link->types >> type & 1) ? NULL : "its test of this dtype failed at set-up";
}

/* ---- The object ---- */

/* Rank 0 makes it. Every GPU must be added before any binds memory. */
static opdock_status join_object(struct link *link, const opdock_job *job,
                                 const opdock_setup *setup) {
    const struct driver *driver = &link->driver;
    struct mapping *all = &link->all;
    const bool first = job->group->rank == 0;
    CUmulticastObjectProp object = {.numDevices = (unsigned)job->group->ranks,
                                    .size = job->group->workspace_bytes,
                                    .handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR};
    int own = -1;
    int files[RANKS];
    CUresult result =
        driver->cuMulticastGetGranularity(&all->grain, &object, CU_MULTICAST_GRANULARITY_MINIMUM);
    if (result == CUDA_SUCCESS)
        object.size = all->bytes =
            (size_t)most_of((int64_t)((object.size - CONTROL_BYTES) / all->grain), 1) * all->grain;
    if (result == CUDA_SUCCESS && first)
        result = driver->cuMulticastCreate(&all->handle, &object);
    if (result == CUDA_SUCCESS && first)
        result = mapping_export(driver, all, &own);
    if (result != CUDA_SUCCESS)
        return driver_status(driver, result, "making the multicast object");
    opdock_status status =
        descriptors_swap(job, setup, own, first ? link->channel.peers.others : 0, !first, files);
    if (status == OPDOCK_OK && !first)
        status = driver_status(driver, mapping_import(driver, all, files[0]),
                               "importing the multicast object");
    descriptors_close(files);
    if (first)
        close(own);
    if (status == OPDOCK_OK)
        status = driver_status(driver, driver->cuMulticastAddDevice(all->handle, driver->device),
                               "adding the GPU to the multicast object");
    return status == OPDOCK_OK ? setup->all_gather(setup, NULL, 0, NULL) : status;
}

static CUresult bind_and_map(struct link *link) {
    const struct driver *driver = &link->driver;
    link->own.grain = link->all.grain;
    CUresult result = mapping_allocate(driver, &link->own, link->all.bytes, true);
    if (result == CUDA_SUCCESS)
        result = driver->cuMulticastBindMem(link->all.handle, 0, link->own.handle, 0,
                                            link->all.bytes, 0);
    link->bound = result == CUDA_SUCCESS;
    if (result == CUDA_SUCCESS)
        result = mapping_open(driver, &link->own);
    return result == CUDA_SUCCESS ? mapping_open(driver, &link->all) : result;
}

static opdock_status lay_out(struct link *link) {
    struct peers *peers = &link->channel.peers;
    const size_t bytes = link->all.bytes;
    peers->stages[peers->rank] = (char *)link->own.address + sizeof(struct control);
    peers->multicast = (char *)link->all.address + sizeof(struct control);
    peers->stage_vectors = (int64_t)(bytes - sizeof(struct control)) / VECTOR_BYTES / 64 * 32;
    cudaError_t error = cudaMemsetAsync((void *)link->own.address, 0, bytes, cudaStreamPerThread);
    if (error == cudaSuccess)
        error = cudaStreamSynchronize(cudaStreamPerThread);
    return cuda_status(link->channel.host, error, "clearing the stage");
}

/* ---- The test ---- */

enum { TEST_ELEMENTS = 2048 };

/* The sum of the terms of ranks `from` up to `to`: small integers, and every other one subnormal.
 */
static void write_terms(char *elements, opdock_type type, int32_t from, int32_t to) {
    const size_t size = (size_t)opdock_type_size(type);
    for (size_t i = 0; i < TEST_ELEMENTS; i++) {
        int64_t sum = 0;
        for (int32_t rank = from; rank < to; rank++)
            sum += ((int64_t)i / 2 + rank) % 13;
        const uint64_t bits =
            i % 2 ? (uint64_t)sum : opdock_round_number(opdock_int_value(sum), type);
        memcpy(elements + i * size, &bits, size);
    }
}

/* In the inner link's inbox, which nothing else uses. */
static opdock_status test_type(struct link *link, opdock_job job, opdock_type type,
                               uint32_t *passed) {
    const struct peers *peers = &link->channel.peers;
    const size_t bytes = TEST_ELEMENTS * (size_t)opdock_type_size(type);
    char got[TEST_ELEMENTS * sizeof(float)];
    char right[sizeof got];
    const opdock_arg tensor = {.first = (char *)(peers->controls[peers->rank] + 1),
                               .shape = &(int64_t){TEST_ELEMENTS},
                               .strides = &(int64_t){1},
                               .count = TEST_ELEMENTS,
                               .ndim = 1,
                               .type = type,
                               .dense = true};
    const opdock_arg args[] = {[OPDOCK_ALL_REDUCE_X] = tensor, [OPDOCK_ALL_REDUCE_OUT] = tensor};
    struct launch launch;
    job.args = args;
    job.arg_count = sizeof args / sizeof *args;
    job.link = link;
    job.stream = cudaStreamPerThread;
    write_terms(got, type, peers->rank, peers->rank + 1);
    write_terms(right, type, 0, peers->ranks);
    opdock_status status = launch_plan(&launch, &job, ALL_REDUCE, ALL_REDUCE);
    launch.all.work.peers.timeout_ns =
        (uint64_t)least_of((int64_t)peers->timeout_ns, LONGEST_TEST_SECONDS * INT64_C(1000000000));
    cudaError_t error =
        cudaMemcpyAsync(tensor.first, got, bytes, cudaMemcpyHostToDevice, job.stream);
    if (status == OPDOCK_OK && error == cudaSuccess)
        status = launch_all(&launch, MULTICAST);
    if (error == cudaSuccess)
        error = cudaMemcpyAsync(got, tensor.first, bytes, cudaMemcpyDeviceToHost, job.stream);
    if (error == cudaSuccess)
        error = cudaStreamSynchronize(job.stream);
    *passed |= (uint32_t)(memcmp(got, right, bytes) == 0) << type;
    return status == OPDOCK_OK ? cuda_status(job.host, error, "testing multicast") : status;
}

static opdock_status test(struct link *link, const opdock_job *job, const opdock_setup *setup) {
    uint32_t own = 0;
    uint32_t all[RANKS];
    opdock_status status = setup->all_gather(setup, NULL, 0, NULL);
    for (opdock_type type = OPDOCK_F16; is_summed(type) && status == OPDOCK_OK; type++)
        status = test_type(link, *job, type, &own);
    if (status == OPDOCK_OK)
        status = channel_check(link);
    if (status == OPDOCK_OK)
        status = setup->all_gather(setup, &own, sizeof own, all);
    link->types = own;
    for (int32_t rank = 0; rank < job->group->ranks && status == OPDOCK_OK; rank++)
        link->types &= all[rank];
    if (status == OPDOCK_OK && !link->types)
        return job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "its test gave wrong sums");
    return status;
}

/* ---- The transport ---- */

static void close_multicast(void *state) {
    struct link *link = state;
    const struct driver *driver = &link->driver;
    if (link->inner)
        peers_transport.close(link->inner);
    if (link->bound)
        driver->cuMulticastUnbind(link->all.handle, driver->device, 0, link->all.bytes);
    mapping_close(driver, &link->all);
    mapping_close(driver, &link->own);
    free(link);
}

static opdock_status open_multicast(const opdock_job *job, const opdock_setup *setup,
                                    void **state) {
    struct driver driver;
    const char *lack = find_driver(job, &driver);
    lack = lack ? lack : find_code();
    if (lack)
        return job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "%s", lack);
    struct link *link = calloc(1, sizeof *link);
    if (!link)
        return job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    link->channel.host = job->host;
    link->driver = driver;
    opdock_status status = peers_open(job, setup, CONTROL_BYTES, &link->inner);
    if (link->inner)
        link->channel = *(const struct channel *)link->inner;
    if (status == OPDOCK_OK && (job->group->ranks < 2 || !link->channel.peers.alone))
        status = job->host->fail(OPDOCK_ERROR_UNSUPPORTED,
                                 "it needs several ranks, each with a GPU of its own");
    if (status == OPDOCK_OK)
        status = join_object(link, job, setup);
    if (status == OPDOCK_OK)
        status = driver_status(&link->driver, bind_and_map(link), "binding the stage");
    if (status == OPDOCK_OK)
        status = lay_out(link);
    if (status == OPDOCK_OK)
        status = test(link, job, setup);
    if (status == OPDOCK_OK)
        *state = link;
    else
        close_multicast(link);
    return status;
}

static void abort_multicast(void *state) {
    peers_transport.abort(((struct link *)state)->inner);
}

const opdock_transport multicast_transport = {.size = sizeof multicast_transport,
                                              .standby = true,
                                              .name = "multicast",
                                              .open = open_multicast,
                                              .check = channel_check,
                                              .abort = abort_multicast,
                                              .close = close_multicast};
