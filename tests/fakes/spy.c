#include "spy.h"

#include <opdock/opencl.h>

#include <CL/cl_ext.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The linker's --wrap sends the plugin's calls to spied_NAME. */
#define WRAP(name)                                                                                 \
    __typeof__(name) real_##name __asm__("__real_" #name);                                         \
    __typeof__(name) spied_##name __asm__("__wrap_" #name)
WRAP(clGetDeviceInfo);
WRAP(clCreateProgramWithSource);
WRAP(clCreateProgramWithBinary);
WRAP(clBuildProgram);
WRAP(clGetKernelWorkGroupInfo);
WRAP(clEnqueueNDRangeKernel);

static _Thread_local cl_kernel last_kernel;

static bool is(const char *word) {
    const char *words = getenv("SPY");
    return words && strstr(words, word);
}

static const struct {
    const char *word;
    cl_device_info name;
    uint64_t number;
    const char *text;
} answers[] = {{"card", CL_DEVICE_WARP_SIZE_NV, 32, NULL},
               {"card", CL_DEVICE_LOCAL_MEM_SIZE, 48 << 10, NULL},
               {"card", CL_DEVICE_MAX_PARAMETER_SIZE, 4096, NULL},
               {"plain", CL_DEVICE_EXTENSIONS, 0, ""},
               {"plain", CL_DEVICE_SINGLE_FP_CONFIG, CL_FP_INF_NAN | CL_FP_ROUND_TO_NEAREST, NULL},
               {"plain", CL_DEVICE_MAX_WORK_GROUP_SIZE, 64, NULL},
               {"plain", CL_DEVICE_LOCAL_MEM_SIZE, 4 << 10, NULL},
               {"plain", CL_DEVICE_MAX_PARAMETER_SIZE, 1024, NULL},
               {"halves", CL_DEVICE_EXTENSIONS, 0, "cl_khr_fp16"},
               {"halves", CL_DEVICE_HALF_FP_CONFIG, CL_FP_DENORM, NULL},
               {"ancient", CL_DEVICE_VERSION, 0, "OpenCL 1.1 of old"},
               {"updated", CL_DRIVER_VERSION, 0, "2\n#error a version is text \\"}};

cl_int spied_clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t capacity, void *value,
                             size_t *size) {
    for (size_t i = 0; i < sizeof answers / sizeof *answers; i++) {
        if (answers[i].name != name || !is(answers[i].word))
            continue;
        const char *text = answers[i].text;
        const size_t bytes = text ? strlen(text) + 1 : sizeof answers[i].number;
        if (value)
            memcpy(value, text ? (const void *)text : &answers[i].number,
                   bytes < capacity ? bytes : capacity);
        if (size)
            *size = bytes;
        return CL_SUCCESS;
    }
    return real_clGetDeviceInfo(device, name, capacity, value, size);
}

cl_program spied_clCreateProgramWithSource(cl_context context, cl_uint count, const char **strings,
                                           const size_t *lengths, cl_int *error) {
    static const char halves[] = "typedef _Float16 spy_half8 __attribute__((ext_vector_type(8)));\n"
                                 "#define as_half8(x) __builtin_astype(x, spy_half8)\n";
    const char *changed[] = {is("broken") ? "#error the spy broke this\n" : halves, strings[0]};
    return is("broken") || is("halves")
               ? real_clCreateProgramWithSource(context, 2, changed, NULL, error)
               : real_clCreateProgramWithSource(context, count, strings, lengths, error);
}

cl_program spied_clCreateProgramWithBinary(cl_context context, cl_uint count,
                                           const cl_device_id *devices, const size_t *lengths,
                                           const unsigned char **binaries, cl_int *statuses,
                                           cl_int *error) {
    *error = CL_INVALID_BINARY;
    return is("forgetful") ? NULL
                           : real_clCreateProgramWithBinary(context, count, devices, lengths,
                                                            binaries, statuses, error);
}

cl_int spied_clBuildProgram(cl_program program, cl_uint count, const cl_device_id *devices,
                            const char *options, void (*notify)(cl_program, void *), void *user) {
    char all[256];
    snprintf(all, sizeof all, "%s%s", options, is("plain") ? " -cl-denorms-are-zero" : "");
    return real_clBuildProgram(program, count, devices, all, notify, user);
}

static size_t group_limit(cl_kernel kernel) {
    char name[64] = "";
    clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL);
    const bool second = strcmp(name, "merge") == 0 || strcmp(name, "join") == 0;
    return is("cramped") ? 8 : !is("narrow") ? SIZE_MAX : second ? 16 : 64;
}

cl_int spied_clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device,
                                      cl_kernel_work_group_info name, size_t capacity, void *value,
                                      size_t *size) {
    const cl_int error = real_clGetKernelWorkGroupInfo(kernel, device, name, capacity, value, size);
    if (name == CL_KERNEL_WORK_GROUP_SIZE && *(size_t *)value > group_limit(kernel))
        *(size_t *)value = group_limit(kernel);
    if (name == CL_KERNEL_LOCAL_MEM_SIZE && is("greedy"))
        *(cl_ulong *)value += 40 << 10;
    return error;
}

cl_int spied_clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                                    const size_t *offset, const size_t *items, const size_t *group,
                                    cl_uint count, const cl_event *after, cl_event *event) {
    cl_ulong local_bytes = 0;
    spied_clGetKernelWorkGroupInfo(kernel, NULL, CL_KERNEL_LOCAL_MEM_SIZE, sizeof local_bytes,
                                   &local_bytes, NULL);
    if (*group > group_limit(kernel))
        return CL_INVALID_WORK_GROUP_SIZE;
    if (is("card") && local_bytes > 48 << 10)
        return CL_OUT_OF_RESOURCES;
    last_kernel = kernel;
    return real_clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, items, group, count,
                                       after, event);
}

char *spy_last_source(void) {
    cl_program program = NULL;
    size_t size = 0;
    clGetKernelInfo(last_kernel, CL_KERNEL_PROGRAM, sizeof(cl_program), &program, NULL);
    clGetProgramInfo(program, CL_PROGRAM_SOURCE, 0, NULL, &size);
    char *source = calloc(size + 1, 1);
    if (source)
        clGetProgramInfo(program, CL_PROGRAM_SOURCE, size, source, NULL);
    return source;
}
