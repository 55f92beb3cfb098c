/* Finds the devices of every platform, and asks each what it has. */
#include "plugin.h"

#include <opdock/sdk/fork.h>

#include <CL/cl_ext.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PLATFORMS = 64, MOST_DEVICES = 256 };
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
    cl_device_id devices[MOST_DEVICES];
};

/* A platform that fails here has no device that we could use, and hides no other's. */
static void add_devices(struct found *found, cl_platform_id platform, bool processors) {
    cl_device_id own[MOST_DEVICES];
    cl_uint count = 0;
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MOST_DEVICES, own, &count) != CL_SUCCESS)
        return;
    for (cl_uint i = 0; i < count && i < MOST_DEVICES && found->count < MOST_DEVICES; i++)
        if (((device_number(own[i], CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0) == processors)
            found->devices[found->count++] = own[i];
}

/* Cards come before processors. Drivers start here, and not all can do so on two threads. */
static opdock_status find_all(const opdock_host *host, struct found *found) {
    static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint count = 0;
    if (opdock_refuse_forked(host, "OpenCL") != OPDOCK_OK)
        return OPDOCK_ERROR_DEVICE;
    pthread_mutex_lock(&starting);
    const cl_int error = clGetPlatformIDs(MOST_PLATFORMS, platforms, &count);
    for (int processors = 0; processors < 2 && error == CL_SUCCESS; processors++)
        for (cl_uint i = 0; i < count && i < MOST_PLATFORMS; i++)
            add_devices(found, platforms[i], processors);
    pthread_mutex_unlock(&starting);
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

static int32_t power_within(uint64_t value, int32_t lowest, int32_t highest) {
    int32_t power = lowest;
    while (power < highest && 2 * (uint64_t)power <= value)
        power *= 2;
    return power;
}

/* OpenCL 1.2 has no such queries, so these are the vendors' and a later version's. */
static void ask_lanes(opdock_opencl *native) {
    enum { USUAL_LANES = 32, FEWEST_BANKS = VECTOR_BYTES / sizeof(cl_uint) };
    static const cl_device_info queries[] = {CL_DEVICE_WARP_SIZE_NV, CL_DEVICE_WAVEFRONT_WIDTH_AMD,
                                             PREFERRED_GROUP_MULTIPLE};
    uint64_t lanes = 0;
    for (size_t i = 0; !lanes && i < sizeof queries / sizeof *queries; i++)
        lanes = device_number(native->device, queries[i]);
    lanes = lanes ? lanes : USUAL_LANES;
    const uint64_t banks = device_number(native->device, CL_DEVICE_LOCAL_MEM_BANKS_AMD);
    native->subgroup_size =
        power_within(lanes, 1, (int32_t)least(native->group_size, OPDOCK_MAX_SUBGROUP));
    native->banks = power_within(banks ? banks : lanes, FEWEST_BANKS, OPDOCK_MAX_BANKS);
}

static bool says(cl_device_id device, cl_device_info name, const char *word) {
    opdock_text text = {0};
    add_device_text(&text, device, name);
    char *answer = opdock_text_take(&text);
    const bool found = answer && strstr(answer, word);
    free(answer);
    return found;
}

static uint32_t features_of(cl_device_id device) {
    const bool halves = says(device, CL_DEVICE_EXTENSIONS, "cl_khr_fp16") &&
                        (device_number(device, CL_DEVICE_HALF_FP_CONFIG) & CL_FP_DENORM);
    const bool subnormals = device_number(device, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_DENORM;
    return (says(device, CL_DEVICE_EXTENSIONS, "cl_khr_fp64") ? OPDOCK_OPENCL_F64 : 0U) |
           (halves ? OPDOCK_OPENCL_F16 : 0U) | (subnormals ? OPDOCK_OPENCL_F32_SUBNORMALS : 0U);
}

static const char *shortcoming_of(cl_device_id device) {
    if (says(device, CL_DEVICE_VERSION, "OpenCL 1.0 ") ||
        says(device, CL_DEVICE_VERSION, "OpenCL 1.1 "))
        return "is older than OpenCL 1.2";
    if (!device_number(device, CL_DEVICE_COMPILER_AVAILABLE))
        return "has no compiler";
    if (!device_number(device, CL_DEVICE_ENDIAN_LITTLE))
        return "is big-endian";
    if (says(device, CL_DEVICE_PROFILE, "EMBEDDED") && !says(device, CL_DEVICE_EXTENSIONS, "int64"))
        return "has no 64-bit integers";
    return NULL;
}

static int32_t small_number(cl_device_id device, cl_device_info name) {
    const uint64_t number = device_number(device, name);
    return number < INT32_MAX ? (int32_t)number : INT32_MAX;
}

opdock_status find_device(const opdock_host *host, int32_t index, opdock_opencl *native) {
    enum { MOST_DIMENSIONS = 16, LARGEST_GROUP = 1 << 16 };
    struct found found = {0};
    const opdock_status status = find_all(host, &found);
    if (status != OPDOCK_OK)
        return status;
    const char *shortcoming =
        index < found.count ? shortcoming_of(found.devices[index]) : "is gone";
    if (shortcoming)
        return host->fail(OPDOCK_ERROR_DEVICE, "the device %s", shortcoming);
    cl_device_id device = found.devices[index];
    size_t items[MOST_DIMENSIONS] = {1};
    clGetDeviceInfo(device, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof items, items, NULL);
    const int64_t group =
        least((int64_t)items[0], small_number(device, CL_DEVICE_MAX_WORK_GROUP_SIZE));
    *native = (opdock_opencl){
        .size = sizeof *native,
        .features = features_of(device),
        .platform = (cl_platform_id)(uintptr_t)device_number(device, CL_DEVICE_PLATFORM),
        .device = device,
        .compute_units = small_number(device, CL_DEVICE_MAX_COMPUTE_UNITS),
        .group_size = power_within((uint64_t)group, 1, LARGEST_GROUP),
        .local_bytes = small_number(device, CL_DEVICE_LOCAL_MEM_SIZE),
        .parameter_bytes = small_number(device, CL_DEVICE_MAX_PARAMETER_SIZE)};
    ask_lanes(native);
    return OPDOCK_OK;
}
