/* The multicast (NVLS) transport. Each rank's stage is bound to one multicast object, through which
 * the switch sums and broadcasts. An inner peers transport with a small workspace does the rest. A
 * dtype is offered only if every rank sums it correctly at set-up. */
#include "driver.h"

#include <opdock/positions.h>
#include <opdock/sdk/number.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CONTROL_BYTES = 256 << 10, MAX_TEST_SECONDS = 10 };

struct multicast_state {
    struct transport_state base;
    void *inner; /* the state of the peers transport */
    struct driver driver;
    struct mapping own, object; /* this rank's memory, and the multicast object */
    bool bound;
    uint32_t passed_types; /* a bit for each dtype that passed the self-test */
};

static const char *check_driver(const opdock_job *job, struct driver *driver) {
    int supported = 0;
    const char *refusal = kernels_available(job);
    if (refusal)
        return refusal;
    if (driver_load(driver, job) && driver->has_multicast)
        driver->cuDeviceGetAttribute(&supported, CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED,
                                     driver->device);
    return supported ? NULL : "the GPU reports no multicast";
}

/* The multicast kernel is empty in PTX for architectures before 9.0, which a later GPU may load.
 * The device must be current. */
static const char *check_loaded_code(void) {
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
    return check_driver(job, &driver);
}

static bool is_supported(opdock_type type) {
    return opdock_is_half(type) || type == OPDOCK_F32;
}

const char *multicast_refusal(const opdock_job *job) {
    const struct multicast_state *transport = job->link;
    const opdock_type type = job->args[OPDOCK_ALL_REDUCE_X].type;
    if (!is_supported(type))
        return "it takes f16, bf16 and f32";
    return !transport || (transport->passed_types >> type & 1)
               ? NULL
               : "its test of this dtype failed at set-up";
}

/* ---- The multicast object ---- */

/* Rank 0 creates the object and the others import it. Every GPU must be added before any binds
 * memory. */
static opdock_status join_object(struct multicast_state *transport, const opdock_job *job,
                                 const opdock_setup *setup) {
    const struct driver *driver = &transport->driver;
    struct mapping *object = &transport->object;
    const bool first = job->group->rank == 0;
    CUmulticastObjectProp properties = {.numDevices = (unsigned)job->group->ranks,
                                        .size = job->group->workspace_bytes,
                                        .handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR};
    int own = -1;
    int fds[MAX_RANKS];
    CUresult result = driver->cuMulticastGetGranularity(&object->granularity, &properties,
                                                        CU_MULTICAST_GRANULARITY_MINIMUM);
    if (result == CUDA_SUCCESS)
        properties.size = object->bytes =
            (size_t)most_of((int64_t)((properties.size - CONTROL_BYTES) / object->granularity), 1) *
            object->granularity;
    if (result == CUDA_SUCCESS && first)
        result = driver->cuMulticastCreate(&object->handle, &properties);
    if (result == CUDA_SUCCESS && first)
        result = mapping_export(driver, object, &own);
    if (result != CUDA_SUCCESS)
        return driver_status(driver, result, "making the multicast object");
    opdock_status status =
        fds_exchange(job, setup, own, first ? transport->base.peers.others : 0, !first, fds);
    if (status == OPDOCK_OK && !first)
        status = driver_status(driver, mapping_import(driver, object, fds[0]),
                               "importing the multicast object");
    fds_close(fds);
    if (first)
        close(own);
    if (status == OPDOCK_OK)
        status = driver_status(driver, driver->cuMulticastAddDevice(object->handle, driver->device),
                               "adding the GPU to the multicast object");
    return status == OPDOCK_OK ? setup->all_gather(setup, NULL, 0, NULL) : status;
}

static CUresult bind_and_map(struct multicast_state *transport) {
    const struct driver *driver = &transport->driver;
    transport->own.granularity = transport->object.granularity;
    CUresult result = mapping_allocate(driver, &transport->own, transport->object.bytes, true);
    if (result == CUDA_SUCCESS)
        result = driver->cuMulticastBindMem(transport->object.handle, 0, transport->own.handle, 0,
                                            transport->object.bytes, 0);
    transport->bound = result == CUDA_SUCCESS;
    if (result == CUDA_SUCCESS)
        result = mapping_open(driver, &transport->own);
    return result == CUDA_SUCCESS ? mapping_open(driver, &transport->object) : result;
}

static opdock_status init_stage(struct multicast_state *transport) {
    struct peers *peers = &transport->base.peers;
    const size_t bytes = transport->object.bytes;
    peers->stages[peers->rank] = (char *)transport->own.address + sizeof(struct control);
    peers->multicast = (char *)transport->object.address + sizeof(struct control);
    peers->stage_vectors = (int64_t)(bytes - sizeof(struct control)) / VECTOR_BYTES / 64 * 32;
    cudaError_t error =
        cudaMemsetAsync((void *)transport->own.address, 0, bytes, cudaStreamPerThread);
    if (error == cudaSuccess)
        error = cudaStreamSynchronize(cudaStreamPerThread);
    return cuda_status(transport->base.host, error, "clearing the stage");
}

/* ---- The self-test ---- */

enum { TEST_ELEMENTS = 2048 };

/* Writes the sum of the test inputs of ranks [from, to). Even elements are small integers, and odd
 * ones are subnormal. */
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

/* Runs one all-reduce in the inner transport's inbox, which nothing else uses. */
static opdock_status test_type(struct multicast_state *transport, opdock_job job, opdock_type type,
                               uint32_t *passed) {
    const struct peers *peers = &transport->base.peers;
    const size_t bytes = TEST_ELEMENTS * (size_t)opdock_type_size(type);
    char got[TEST_ELEMENTS * sizeof(float)];
    char expected[sizeof got];
    const opdock_arg tensor = {.first = (char *)(peers->controls[peers->rank] + 1),
                               .shape = &(int64_t){TEST_ELEMENTS},
                               .strides = &(int64_t){1},
                               .count = TEST_ELEMENTS,
                               .ndim = 1,
                               .type = type,
                               .dense = true};
    const opdock_arg operands[] = {
        [OPDOCK_ALL_REDUCE_X] = tensor, [OPDOCK_ALL_REDUCE_OUT] = tensor};
    struct launch launch;
    job.args = operands;
    job.arg_count = sizeof operands / sizeof *operands;
    job.link = transport;
    job.stream = cudaStreamPerThread;
    write_terms(got, type, peers->rank, peers->rank + 1);
    write_terms(expected, type, 0, peers->ranks);
    opdock_status status = launch_plan(&launch, &job, ALL_REDUCE, ALL_REDUCE);
    launch.args.base.peers.timeout_ns =
        (uint64_t)least_of((int64_t)peers->timeout_ns, MAX_TEST_SECONDS * INT64_C(1000000000));
    cudaError_t error =
        cudaMemcpyAsync(tensor.first, got, bytes, cudaMemcpyHostToDevice, job.stream);
    if (status == OPDOCK_OK && error == cudaSuccess)
        status = launch_all(&launch, MULTICAST);
    if (error == cudaSuccess)
        error = cudaMemcpyAsync(got, tensor.first, bytes, cudaMemcpyDeviceToHost, job.stream);
    if (error == cudaSuccess)
        error = cudaStreamSynchronize(job.stream);
    *passed |= (uint32_t)(memcmp(got, expected, bytes) == 0) << type;
    return status == OPDOCK_OK ? cuda_status(job.host, error, "testing multicast") : status;
}

static opdock_status self_test(struct multicast_state *transport, const opdock_job *job,
                               const opdock_setup *setup) {
    uint32_t own = 0;
    uint32_t all[MAX_RANKS];
    opdock_status status = setup->all_gather(setup, NULL, 0, NULL);
    for (opdock_type type = OPDOCK_F16; is_supported(type) && status == OPDOCK_OK; type++)
        status = test_type(transport, *job, type, &own);
    if (status == OPDOCK_OK)
        status = transport_check(transport);
    if (status == OPDOCK_OK)
        status = setup->all_gather(setup, &own, sizeof own, all);
    transport->passed_types = own;
    for (int32_t rank = 0; rank < job->group->ranks && status == OPDOCK_OK; rank++)
        transport->passed_types &= all[rank];
    if (status == OPDOCK_OK && !transport->passed_types)
        return job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "its test gave wrong sums");
    return status;
}

/* ---- The transport ---- */

static void close_multicast(void *state) {
    struct multicast_state *transport = state;
    const struct driver *driver = &transport->driver;
    if (transport->inner)
        peers_transport.close(transport->inner);
    if (transport->bound)
        driver->cuMulticastUnbind(transport->object.handle, driver->device, 0,
                                  transport->object.bytes);
    mapping_close(driver, &transport->object);
    mapping_close(driver, &transport->own);
    free(transport);
}

static opdock_status open_multicast(const opdock_job *job, const opdock_setup *setup,
                                    void **state) {
    struct driver driver;
    const char *refusal = check_driver(job, &driver);
    refusal = refusal ? refusal : check_loaded_code();
    if (refusal)
        return job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "%s", refusal);
    struct multicast_state *transport = calloc(1, sizeof *transport);
    if (!transport)
        return job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    transport->base.host = job->host;
    transport->driver = driver;
    opdock_status status = peers_open(job, setup, CONTROL_BYTES, &transport->inner);
    if (transport->inner)
        transport->base = *(const struct transport_state *)transport->inner;
    if (status == OPDOCK_OK && (job->group->ranks < 2 || !transport->base.peers.alone))
        status = job->host->fail(OPDOCK_ERROR_UNSUPPORTED,
                                 "it needs several ranks, each with a GPU of its own");
    if (status == OPDOCK_OK)
        status = join_object(transport, job, setup);
    if (status == OPDOCK_OK)
        status = driver_status(&transport->driver, bind_and_map(transport), "binding the stage");
    if (status == OPDOCK_OK)
        status = init_stage(transport);
    if (status == OPDOCK_OK)
        status = self_test(transport, job, setup);
    if (status == OPDOCK_OK)
        *state = transport;
    else
        close_multicast(transport);
    return status;
}

static void abort_multicast(void *state) {
    peers_transport.abort(((struct multicast_state *)state)->inner);
}

const opdock_transport multicast_transport = {.size = sizeof multicast_transport,
                                              .standby = true,
                                              .name = "multicast",
                                              .open = open_multicast,
                                              .check = transport_check,
                                              .abort = abort_multicast,
                                              .close = close_multicast};
