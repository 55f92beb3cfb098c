/* The multicast (NVLS) transport: each rank's stage is bound to one multicast object, through which
 * the switch sums and broadcasts. The rest is a link of peers.c's with a small workspace. A dtype
 * is offered only if every rank sums it rightly at set-up. */
#include "ways.h"

#include <opdock/ops.h>
#include <opdock/sdk/number.h>

#include <cuda.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define DRIVER_FUNCTIONS(F)                                                                        \
    F(cuDeviceGet);                                                                                \
    F(cuDeviceGetAttribute);                                                                       \
    F(cuMulticastGetGranularity);                                                                  \
    F(cuMulticastCreate);                                                                          \
    F(cuMulticastAddDevice);                                                                       \
    F(cuMulticastBindMem);                                                                         \
    F(cuMulticastUnbind);                                                                          \
    F(cuMemCreate);                                                                                \
    F(cuMemRelease);                                                                               \
    F(cuMemAddressReserve);                                                                        \
    F(cuMemAddressFree);                                                                           \
    F(cuMemMap);                                                                                   \
    F(cuMemUnmap);                                                                                 \
    F(cuMemSetAccess);                                                                             \
    F(cuMemExportToShareableHandle);                                                               \
    F(cuMemImportFromShareableHandle)

struct driver {
#define DECLARE(name) __typeof__(name) *name
    DRIVER_FUNCTIONS(DECLARE);
    CUdevice device;
};

enum { CONTROL_BYTES = 256 << 10, LONGEST_TEST_SECONDS = 10 };
enum { OWN, ALL }; /* the rank's memory, and the multicast object */

struct link {
    struct channel channel;
    void *inner; /* peers.c's */
    struct driver driver;
    size_t bytes, grain;
    CUmemGenericAllocationHandle handles[2];
    CUdeviceptr addresses[2];
    bool bound;
    uint32_t types; /* bit t: the test of type t passed */
};

static const char *find_driver(const opdock_job *job, struct driver *driver) {
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
    void *symbol = library;
    int supported = 0;
#define FIND(name)                                                                                 \
    symbol = symbol ? dlsym(library, #name) : NULL;                                                \
    memcpy(&driver->name, &symbol, sizeof symbol)
    DRIVER_FUNCTIONS(FIND);
    if (symbol &&
        driver->cuDeviceGet(&driver->device, opdock_cuda_of(job)->ordinal) == CUDA_SUCCESS)
        driver->cuDeviceGetAttribute(&supported, CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED,
                                     driver->device);
    return supported && opdock_cuda_of(job)->capability >= 90 ? NULL
                                                              : "the GPU reports no multicast";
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

static opdock_status status_of(const struct link *link, CUresult result, const char *doing) {
    return result == CUDA_SUCCESS ? OPDOCK_OK
                                  : link->channel.host->fail(OPDOCK_ERROR_UNSUPPORTED,
                                                             "%s: CUresult %d", doing, result);
}

/* ---- The object ---- */

struct offer {
    int32_t process, file;
};

static opdock_status import(struct link *link, struct offer offer) {
    const int process = (int)syscall(SYS_pidfd_open, offer.process, 0);
    const int file = process < 0 ? -1 : (int)syscall(SYS_pidfd_getfd, process, offer.file, 0);
    const opdock_status status =
        file < 0 ? link->channel.host->fail(OPDOCK_ERROR_UNSUPPORTED,
                                            "taking rank 0's multicast handle: %s", strerror(errno))
                 : status_of(link,
                             link->driver.cuMemImportFromShareableHandle(
                                 &link->handles[ALL], (void *)(intptr_t)file,
                                 CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
                             "importing the multicast object");
    if (file >= 0)
        close(file);
    if (process >= 0)
        close(process);
    return status;
}

/* Rank 0 makes it. Every GPU must be added before any binds memory. */
static opdock_status join_object(struct link *link, const opdock_group *group,
                                 const opdock_setup *setup) {
    const struct driver *driver = &link->driver;
    CUmulticastObjectProp object = {.numDevices = (unsigned)group->ranks,
                                    .size = group->workspace_bytes,
                                    .handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR};
    struct offer own = {getpid(), -1};
    struct offer offers[RANKS];
    CUresult result =
        driver->cuMulticastGetGranularity(&link->grain, &object, CU_MULTICAST_GRANULARITY_MINIMUM);
    if (result == CUDA_SUCCESS)
        object.size = link->bytes =
            (size_t)most_of((int64_t)((object.size - CONTROL_BYTES) / link->grain), 1) *
            link->grain;
    if (result == CUDA_SUCCESS && group->rank == 0)
        result = driver->cuMulticastCreate(&link->handles[ALL], &object);
    if (result == CUDA_SUCCESS && group->rank == 0)
        result = driver->cuMemExportToShareableHandle(&own.file, link->handles[ALL],
                                                      CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    opdock_status status = status_of(link, result, "making the multicast object");
    if (status == OPDOCK_OK)
        status = setup->all_gather(setup, &own, sizeof own, offers);
    if (status == OPDOCK_OK && group->rank != 0)
        status = import(link, offers[0]);
    if (status == OPDOCK_OK)
        status = status_of(link, driver->cuMulticastAddDevice(link->handles[ALL], driver->device),
                           "adding the GPU to the multicast object");
    if (status == OPDOCK_OK)
        status = setup->all_gather(setup, NULL, 0, NULL);
    if (own.file >= 0)
        close(own.file);
    return status;
}

static CUresult bind_and_map(struct link *link) {
    const struct driver *driver = &link->driver;
    const CUmemLocation here = {CU_MEM_LOCATION_TYPE_DEVICE, driver->device};
    const CUmemAllocationProp memory = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                        .requestedHandleTypes =
                                            CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                        .location = here};
    const CUmemAccessDesc access = {here, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUresult result = driver->cuMemCreate(&link->handles[OWN], link->bytes, &memory, 0);
    if (result == CUDA_SUCCESS)
        result = driver->cuMulticastBindMem(link->handles[ALL], 0, link->handles[OWN], 0,
                                            link->bytes, 0);
    link->bound = result == CUDA_SUCCESS;
    for (int i = OWN; i <= ALL && result == CUDA_SUCCESS; i++) {
        result = driver->cuMemAddressReserve(&link->addresses[i], link->bytes, link->grain, 0, 0);
        if (result == CUDA_SUCCESS)
            result = driver->cuMemMap(link->addresses[i], link->bytes, 0, link->handles[i], 0);
        if (result == CUDA_SUCCESS)
            result = driver->cuMemSetAccess(link->addresses[i], link->bytes, &access, 1);
    }
    return result;
}

static opdock_status lay_out(struct link *link) {
    struct peers *peers = &link->channel.peers;
    peers->stages[peers->rank] = (char *)link->addresses[OWN] + sizeof(struct control);
    peers->multicast = (char *)link->addresses[ALL] + sizeof(struct control);
    peers->stage_vectors = (int64_t)(link->bytes - sizeof(struct control)) / VECTOR_BYTES / 64 * 32;
    cudaError_t error =
        cudaMemsetAsync((void *)link->addresses[OWN], 0, link->bytes, cudaStreamPerThread);
    if (error == cudaSuccess)
        error = cudaStreamSynchronize(cudaStreamPerThread);
    return cuda_status(link->channel.host, error, "clearing the stage");
}

/* ---- The test ---- */

enum { TEST_ELEMENTS = 4096 };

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
    job.link = link;
    job.stream = cudaStreamPerThread;
    write_terms(got, type, peers->rank, peers->rank + 1);
    write_terms(right, type, 0, peers->ranks);
    opdock_status status = launch_plan(&launch, &job, ALL_REDUCE, ALL_REDUCE);
    launch.all.work.peers.timeout_ns = LONGEST_TEST_SECONDS * UINT64_C(1000000000);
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
        driver->cuMulticastUnbind(link->handles[ALL], driver->device, 0, link->bytes);
    for (int i = ALL; i >= OWN; i--) {
        if (link->addresses[i]) {
            driver->cuMemUnmap(link->addresses[i], link->bytes);
            driver->cuMemAddressFree(link->addresses[i], link->bytes);
        }
        if (link->handles[i])
            driver->cuMemRelease(link->handles[i]);
    }
    free(link);
}

static opdock_status open_multicast(const opdock_job *job, const opdock_setup *setup,
                                    void **state) {
    struct link *link = calloc(1, sizeof *link);
    if (!link)
        return job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    link->channel.host = job->host;
    const char *lack = find_driver(job, &link->driver);
    opdock_status status = lack ? job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "%s", lack)
                                : peers_open(job, setup, CONTROL_BYTES, &link->inner);
    if (link->inner)
        link->channel = *(const struct channel *)link->inner;
    if (status == OPDOCK_OK && (job->group->ranks < 2 || !link->channel.peers.alone))
        status = job->host->fail(OPDOCK_ERROR_UNSUPPORTED,
                                 "it needs several ranks, each with a GPU of its own");
    if (status == OPDOCK_OK)
        status = join_object(link, job->group, setup);
    if (status == OPDOCK_OK)
        status = status_of(link, bind_and_map(link), "binding the stage");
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
