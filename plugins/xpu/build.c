/* Writes a variant's source, and gets its kernel from the disk cache or from the compiler. */
#include "plugin.h"

#include "axis_h.h"
#include "common_cl.h"

#include <opdock/sdk/cache.h>

#include <stdlib.h>
#include <string.h>

/* No warnings, since some compilers print them. */
static const char options[] = "-cl-std=CL1.2 -w";

/* Writes the source's first line, a comment that names the device, the driver and the options.
 * Flags that choose code are among the settings, so the source alone is the disk cache's key. */
static void write_identity(opdock_text *source, const opdock_opencl *native) {
    static const cl_device_info names[] = {CL_DEVICE_VENDOR, CL_DEVICE_NAME, CL_DEVICE_VERSION,
                                           CL_DRIVER_VERSION};
    char platform[512] = "";
    clGetPlatformInfo(native->platform, CL_PLATFORM_VERSION, sizeof platform - 1, platform, NULL);
    opdock_text_add(source, "// %s; ", platform);
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        add_device_text(source, native->device, names[i]);
        opdock_text_add(source, "; ");
    }
    opdock_text_add(source, "%s", options);
    for (size_t at = 0; !source->failed && at < source->length; at++)
        if ((unsigned char)(source->bytes[at] - ' ') > '~' - ' ') /* keep it on one line */
            source->bytes[at] = '_';
    opdock_text_add(source, "\n");
}

static opdock_status write_source(const opdock_job *job, const struct variant *variant,
                                  char **result) {
    const struct kernel_def *def = variant->def;
    opdock_text source = {0};
    write_identity(&source, opdock_opencl_of(job));
    opdock_text_add(&source, "#define DOUBLES %d\n#define HALVES %d\n#define SUBNORMALS %d\n",
                    has_feature(job, OPDOCK_OPENCL_F64), has_feature(job, OPDOCK_OPENCL_F16),
                    has_feature(job, OPDOCK_OPENCL_F32_SUBNORMALS));
    opdock_text_add(&source, "#define GROUP %d\n", variant->group_size);
    for (int i = 0; def->settings[i]; i++)
        opdock_text_add(&source, "#define %s %d\n", def->settings[i], variant->settings[i]);
    opdock_text_add(&source, "%s%s", common_cl, axis_h);
    const char *refusal = def->generate ? def->generate(&source, variant, job) : NULL;
    for (const char *const *text = def->sources; *text; text++)
        opdock_text_add(&source, "%s", *text);
    *result = opdock_text_take(&source);
    if (refusal)
        return job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "%s", refusal);
    return *result ? OPDOCK_OK : job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
}

/* Returns NULL if the program does not build. The kernel retains its program. */
static cl_kernel create_kernel(cl_program program, cl_device_id device, const char *name,
                               cl_int *error) {
    if (*error == CL_SUCCESS)
        *error = clBuildProgram(program, 1, &device, options, NULL, NULL);
    return *error == CL_SUCCESS ? clCreateKernel(program, name, error) : NULL;
}

/* A binary that the driver refuses counts as a cache miss. */
static cl_kernel load_cached(const char *folder, const char *source, cl_context context,
                             cl_device_id device, const char *name) {
    size_t bytes = 0;
    cl_int error = CL_SUCCESS;
    unsigned char *binary = opdock_cache_load(folder, source, &bytes);
    if (!binary)
        return NULL;
    cl_program program = clCreateProgramWithBinary(context, 1, &device, &bytes,
                                                   &(const unsigned char *){binary}, NULL, &error);
    cl_kernel kernel = create_kernel(program, device, name, &error);
    if (program)
        clReleaseProgram(program);
    free(binary);
    return kernel;
}

/* A program has a binary for each device of its context, and a host's own context may have several
 * devices. */
static void store_cached(const char *folder, const char *source, cl_program program,
                         cl_device_id device, uint64_t limit) {
    enum { MAX_DEVICES = 64 };
    cl_device_id devices[MAX_DEVICES] = {NULL};
    size_t sizes[MAX_DEVICES] = {0};
    unsigned char *binaries[MAX_DEVICES] = {NULL};
    cl_int error = clGetProgramInfo(program, CL_PROGRAM_DEVICES, sizeof devices, devices, NULL);
    if (error == CL_SUCCESS)
        error = clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof sizes, sizes, NULL);
    for (size_t i = 0; i < MAX_DEVICES && error == CL_SUCCESS; i++)
        if (sizes[i] && !(binaries[i] = malloc(sizes[i])))
            error = CL_OUT_OF_HOST_MEMORY;
    if (error == CL_SUCCESS)
        error = clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binaries, binaries, NULL);
    for (size_t i = 0; i < MAX_DEVICES; i++) {
        if (error == CL_SUCCESS && devices[i] == device && binaries[i])
            opdock_cache_store(folder, source, binaries[i], sizes[i], limit);
        free(binaries[i]);
    }
}

static opdock_status fail_build(const opdock_job *job, cl_program program, const char *name,
                                cl_int error) {
    cl_device_id device = opdock_opencl_of(job)->device;
    size_t size = 0;
    if (program)
        clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = size ? calloc(size + 1, 1) : NULL;
    if (log)
        clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    const opdock_status status =
        log && log[strspn(log, " \n")]
            ? job->host->fail(OPDOCK_ERROR_DEVICE, "the kernel \"%s\" did not build:\n%s", name,
                              log)
            : opencl_status(job->host, error, "building a kernel");
    free(log);
    return status;
}

opdock_status build_kernel(const opdock_job *job, const char *folder, cl_context context,
                           const struct variant *variant, cl_kernel *kernel) {
    cl_device_id device = opdock_opencl_of(job)->device;
    const char *name = variant->def->kernel;
    const uint64_t limit = folder ? (uint64_t)job->flags[FLAG_CACHE_BYTES] : 0;
    cl_program program = NULL;
    cl_int error = CL_SUCCESS;
    char *source = NULL;
    opdock_status status = write_source(job, variant, &source);
    if (status != OPDOCK_OK)
        goto done;
    *kernel = limit ? load_cached(folder, source, context, device, name) : NULL;
    if (*kernel)
        goto done;
    program = clCreateProgramWithSource(context, 1, &(const char *){source}, NULL, &error);
    *kernel = create_kernel(program, device, name, &error);
    if (!*kernel)
        status = fail_build(job, program, name, error);
    else if (limit)
        store_cached(folder, source, program, device, limit);
done:
    if (program)
        clReleaseProgram(program);
    free(source);
    return status;
}
