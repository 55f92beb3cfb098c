/* Lists the devices of every platform, and queries their features and limits. */
#include "plugin.h"

#include <opdock/sdk/fork.h>

#include <CL/cl_ext.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PLATFORMS = 64, MAX_DEVICES = 256 };
enum { PREFERRED_GROUP_MULTIPLE = 0x1067 }; /* a query of OpenCL 3.0 */

uint64_t device_number(cl_device_id device, cl_device_info name) {
    uint64_t number = 0; /* a narrower answer fills the low bytes */
    return clGetDeviceInfo(device, name, sizeof number, &number, NULL) == CL_SUCCESS ? number : 0;
}

void add_device_text(opdock_text *text, cl_device_id device, cl_device_info name) {
    size_t size = 0;
    if (clGetDeviceInfo(device, name, 0, NULL, &size) != CL_SUCCESS)
        return;
    char *answer = calloc(size + 1, 1);
    text->failed |= !answer;
    if (answer && clGetDeviceInfo(device, name, size, answer, NULL) == CL_SUCCESS)
        opdock_text_add(text, "%s", answer);
    free(answer);
}

struct found {
    int32_t count;
    cl_device_id devices[MAX_DEVICES];
};

/* Skips a platform whose query fails, so that it does not hide other platforms' devices. */
static void add_devices(struct found *found, cl_platform_id platform, bool cpus) {
    cl_device_id ids[MAX_DEVICES];
    cl_uint count = 0;
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MAX_DEVICES, ids, &count) != CL_SUCCESS)
        return;
    for (cl_uint i = 0; i < count && i < MAX_DEVICES && found->count < MAX_DEVICES; i++)
        if (((device_number(ids[i], CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0) == cpus)
            found->devices[found->count++] = ids[i];
}

/* Lists accelerators before CPUs. Drivers initialise here, and not all of them are thread-safe
 * while they do. */
static opdock_status find_all(const opdock_host *host, struct found *found) {
    static pthread_mutex_t init_lock = PTHREAD_MUTEX_INITIALIZER;
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint count = 0;
    if (opdock_refuse_forked(host, "OpenCL") != OPDOCK_OK)
        return OPDOCK_ERROR_DEVICE;
    pthread_mutex_lock(&init_lock);
    const cl_int error = clGetPlatformIDs(MAX_PLATFORMS, platforms, &count);
    for (int cpus = 0; cpus < 2 && error == CL_SUCCESS; cpus++)
        for (cl_uint i = 0; i < count && i < MAX_PLATFORMS; i++)
            add_devices(found, platforms[i], cpus);
    pthread_mutex_unlock(&init_lock);
    if (error == CL_PLATFORM_NOT_FOUND_KHR || (error == CL_SUCCESS && !count))
        return host->fail(OPDOCK_ERROR_NOT_FOUND, "no OpenCL platform is installed");
    if (error == CL_SUCCESS && !found->count)
        return host->fail(OPDOCK_ERROR_NOT_FOUND, "no OpenCL platform has a device");
    return opencl_status(host, error, "listing platforms");
}

opdock_status count_devices(const opdock_host *host, int32_t *count) {
    struct found found = {0};
    const opdock_status status = find_all(host, &found);
    *count = found.count;
    return status;
}

static int32_t power_of_two_within(uint64_t value, int32_t lowest, int32_t highest) {
    int32_t power = lowest;
    while (power < highest && 2 * (uint64_t)power <= value)
        power *= 2;
    return power;
}

/* OpenCL 1.2 cannot report the subgroup size or the banks, so this tries vendors' extensions and a
 * query of OpenCL 3.0. */
static void query_subgroup_and_banks(opdock_opencl *native) {
    enum { DEFAULT_LANES = 32, MIN_BANKS = VECTOR_BYTES / sizeof(cl_uint) };
    static const cl_device_info queries[] = {CL_DEVICE_WARP_SIZE_NV, CL_DEVICE_WAVEFRONT_WIDTH_AMD,
                                             PREFERRED_GROUP_MULTIPLE};
    uint64_t lanes = 0;
    for (size_t i = 0; !lanes && i < sizeof queries / sizeof *queries; i++)
        lanes = device_number(native->device, queries[i]);
    lanes = lanes ? lanes : DEFAULT_LANES;
    const uint64_t banks = device_number(native->device, CL_DEVICE_LOCAL_MEM_BANKS_AMD);
    native->subgroup_size =
        power_of_two_within(lanes, 1, (int32_t)least_of(native->group_size, OPDOCK_MAX_SUBGROUP));
    native->banks = power_of_two_within(banks ? banks : lanes, MIN_BANKS, OPDOCK_MAX_BANKS);
}

static bool info_contains(cl_device_id device, cl_device_info name, const char *word) {
    opdock_text text = {0};
    add_device_text(&text, device, name);
    char *answer = opdock_text_take(&text);
    const bool found = answer && strstr(answer, word);
    free(answer);
    return found;
}

static uint32_t features_of(cl_device_id device) {
    const bool halves = info_contains(device, CL_DEVICE_EXTENSIONS, "cl_khr_fp16") &&
                        (device_number(device, CL_DEVICE_HALF_FP_CONFIG) & CL_FP_DENORM);
    const bool subnormals = device_number(device, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_DENORM;
    return (info_contains(device, CL_DEVICE_EXTENSIONS, "cl_khr_fp64") ? OPDOCK_OPENCL_F64 : 0U) |
           (halves ? OPDOCK_OPENCL_F16 : 0U) | (subnormals ? OPDOCK_OPENCL_F32_SUBNORMALS : 0U);
}

static const char *refusal_of(cl_device_id device) {
    if (info_contains(device, CL_DEVICE_VERSION, "OpenCL 1.0 ") ||
        info_contains(device, CL_DEVICE_VERSION, "OpenCL 1.1 "))
        return "is older than OpenCL 1.2";
    if (!device_number(device, CL_DEVICE_COMPILER_AVAILABLE))
        return "has no compiler";
    if (!device_number(device, CL_DEVICE_ENDIAN_LITTLE))
        return "is big-endian";
    if (info_contains(device, CL_DEVICE_PROFILE, "EMBEDDED") &&
        !info_contains(device, CL_DEVICE_EXTENSIONS, "int64"))
        return "has no 64-bit integers";
    return NULL;
}

static int32_t device_int32(cl_device_id device, cl_device_info name) {
    const uint64_t number = device_number(device, name);
    return number < INT32_MAX ? (int32_t)number : INT32_MAX;
}

opdock_status find_device(const opdock_host *host, int32_t index, opdock_opencl *native) {
    enum { MAX_DIMENSIONS = 16, MAX_GROUP_SIZE = 1 << 16 };
    struct found found = {0};
    const opdock_status status = find_all(host, &found);
    if (status != OPDOCK_OK)
        return status;
    const char *refusal = index < found.count ? refusal_of(found.devices[index]) : "is gone";
    if (refusal)
        return host->fail(OPDOCK_ERROR_DEVICE, "the device %s", refusal);
    cl_device_id device = found.devices[index];
    size_t items[MAX_DIMENSIONS] = {1};
    clGetDeviceInfo(device, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof items, items, NULL);
    const int64_t group =
        least_of((int64_t)items[0], device_int32(device, CL_DEVICE_MAX_WORK_GROUP_SIZE));
    *native = (opdock_opencl){
        .size = sizeof *native,
        .features = features_of(device),
        .platform = (cl_platform_id)(uintptr_t)device_number(device, CL_DEVICE_PLATFORM),
        .device = device,
        .compute_units = device_int32(device, CL_DEVICE_MAX_COMPUTE_UNITS),
        .group_size = power_of_two_within((uint64_t)group, 1, MAX_GROUP_SIZE),
        .local_bytes = device_int32(device, CL_DEVICE_LOCAL_MEM_SIZE),
        .parameter_bytes = device_int32(device, CL_DEVICE_MAX_PARAMETER_SIZE)};
    query_subgroup_and_banks(native);
    return OPDOCK_OK;
}
