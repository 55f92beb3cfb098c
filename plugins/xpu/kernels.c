/* Keeps the kernels that have been built, and launches them.
 *
 * A cl_kernel holds its arguments, so a thread locks its entry from setting them until the launch.
 * The first also builds it under that lock, and so holds up only those that want the same kernel.
 */
#include "plugin.h"

#include <opdock/sdk/cache.h>
#include <opdock/sdk/fork.h>

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* The bound also lets go, in time, of contexts that their host has released. */
enum { BUCKETS = 256, MOST_KERNELS = 1024 };

/* An entry keeps its context, so no other can come to have that address. */
struct entry {
    struct entry *next;
    cl_context context;
    struct variant variant;
    uint64_t used; /* when */
    int32_t users;
    pthread_mutex_t lock; /* over the rest */
    cl_kernel kernel;
    struct kernel_limits limits;
};

struct kernels {
    const opdock_host *host;
    char *folder;
    pthread_mutex_t lock; /* over the rest */
    uint64_t clock;
    int32_t count;
    struct entry *buckets[BUCKETS];
};

opdock_status kernels_create(const opdock_host *host, struct kernels **kernels) {
    *kernels = calloc(1, sizeof **kernels);
    if (!*kernels)
        return host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    (*kernels)->host = host;
    (*kernels)->folder = opdock_cache_folder("xpu");
    pthread_mutex_init(&(*kernels)->lock, NULL);
    return OPDOCK_OK;
}

static void remove_entry(struct kernels *kernels, struct entry **link) {
    struct entry *entry = *link;
    *link = entry->next;
    kernels->count--;
    if (entry->kernel)
        clReleaseKernel(entry->kernel);
    clReleaseContext(entry->context);
    pthread_mutex_destroy(&entry->lock);
    free(entry);
}

/* A forked child must not call the driver, and so leaves them be. */
void kernels_destroy(struct kernels *kernels) {
    if (!kernels || opdock_refuse_forked(kernels->host, "OpenCL") != OPDOCK_OK)
        return;
    for (struct entry **bucket = kernels->buckets; bucket < kernels->buckets + BUCKETS; bucket++)
        while (*bucket)
            remove_entry(kernels, bucket);
    pthread_mutex_destroy(&kernels->lock);
    free(kernels->folder);
    free(kernels);
}

static void remove_oldest(struct kernels *kernels) {
    struct entry **oldest = NULL;
    for (struct entry **bucket = kernels->buckets; bucket < kernels->buckets + BUCKETS; bucket++)
        for (struct entry **link = bucket; *link; link = &(*link)->next)
            if (!(*link)->users && (!oldest || (*link)->used < (*oldest)->used))
                oldest = link;
    if (oldest)
        remove_entry(kernels, oldest);
}

static struct entry **bucket_of(struct kernels *kernels, const struct variant *variant) {
    uint64_t hash = (uintptr_t)variant->recipe;
    for (int i = 0; i < MOST_SETTINGS; i++)
        hash = (hash + (uint32_t)variant->settings[i]) * 0x9e3779b97f4a7c15U;
    return &kernels->buckets[(hash >> 32) % BUCKETS];
}

static bool is_for(const struct entry *entry, cl_context context, const struct variant *variant) {
    return entry->context == context && entry->variant.recipe == variant->recipe &&
           entry->variant.group_size == variant->group_size &&
           memcmp(entry->variant.settings, variant->settings, sizeof variant->settings) == 0;
}

/* NULL if memory ran out. */
static struct entry *hold(struct kernels *kernels, cl_context context,
                          const struct variant *variant) {
    struct entry **bucket = bucket_of(kernels, variant);
    pthread_mutex_lock(&kernels->lock);
    struct entry *entry = *bucket;
    while (entry && !is_for(entry, context, variant))
        entry = entry->next;
    if (!entry && (entry = malloc(sizeof *entry))) {
        if (kernels->count >= MOST_KERNELS)
            remove_oldest(kernels);
        *entry = (struct entry){.next = *bucket, .context = context, .variant = *variant};
        pthread_mutex_init(&entry->lock, NULL);
        clRetainContext(context);
        *bucket = entry;
        kernels->count++;
    }
    if (entry) {
        entry->users++;
        entry->used = ++kernels->clock;
    }
    pthread_mutex_unlock(&kernels->lock);
    if (entry)
        pthread_mutex_lock(&entry->lock);
    return entry;
}

static void let_go(struct kernels *kernels, struct entry *entry) {
    pthread_mutex_unlock(&entry->lock);
    pthread_mutex_lock(&kernels->lock);
    entry->users--;
    pthread_mutex_unlock(&kernels->lock);
}

/* A host's queue brings its context. Drivers do not all refuse what does not belong there. */
static opdock_status find_context(const opdock_job *job, const struct launch *launch,
                                  cl_context *context) {
    const opdock_opencl *native = opdock_opencl_of(job);
    cl_device_id device = native->device;
    *context = native->context;
    if (job->stream &&
        (clGetCommandQueueInfo(job->stream, CL_QUEUE_CONTEXT, sizeof(cl_context), context, NULL) ||
         clGetCommandQueueInfo(job->stream, CL_QUEUE_DEVICE, sizeof(cl_device_id), &device, NULL) ||
         device != native->device))
        return job->host->fail(OPDOCK_ERROR_VALUE, "the stream is no queue of this device");
    for (int32_t i = 0; i < launch->buffer_count; i++) {
        cl_context own = NULL;
        cl_mem_flags flags = 0;
        if (!launch->buffers[i])
            continue;
        clGetMemObjectInfo(launch->buffers[i], CL_MEM_CONTEXT, sizeof(cl_context), &own, NULL);
        clGetMemObjectInfo(launch->buffers[i], CL_MEM_FLAGS, sizeof flags, &flags, NULL);
        if (own != *context)
            return job->host->fail(OPDOCK_ERROR_VALUE,
                                   "a buffer is of another OpenCL context than the queue; pass a "
                                   "queue of the buffers' context as the stream");
        if (flags & (launch->written >> i & 1 ? CL_MEM_READ_ONLY : CL_MEM_WRITE_ONLY))
            return job->host->fail(OPDOCK_ERROR_VALUE, "%s",
                                   flags & CL_MEM_READ_ONLY ? "an output's buffer is read-only"
                                                            : "an input's buffer is write-only");
    }
    return OPDOCK_OK;
}

static cl_int enqueue(const opdock_job *job, const struct entry *entry,
                      const struct launch *launch) {
    cl_command_queue queue = opdock_opencl_queue(job);
    const size_t group = (size_t)launch->variant.group_size;
    const size_t items = (size_t)launch->groups * group;
    cl_uint index = 0;
    cl_int error = CL_SUCCESS;
    cl_mem work = launch->work_in_buffer
                      ? clCreateBuffer(entry->context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR,
                                       launch->work_bytes, (void *)launch->work, &error)
                      : NULL;
    for (; index < (cl_uint)launch->buffer_count && error == CL_SUCCESS; index++)
        error = clSetKernelArg(entry->kernel, index, sizeof(cl_mem), &launch->buffers[index]);
    if (error == CL_SUCCESS)
        error = work ? clSetKernelArg(entry->kernel, index, sizeof(cl_mem), &work)
                     : clSetKernelArg(entry->kernel, index, launch->work_bytes, launch->work);
    if (error == CL_SUCCESS && launch->local_bytes)
        error = clSetKernelArg(entry->kernel, index + 1, launch->local_bytes, NULL);
    if (error == CL_SUCCESS && job->stream)
        error = keep_order(queue);
    if (error == CL_SUCCESS)
        error =
            clEnqueueNDRangeKernel(queue, entry->kernel, 1, NULL, &items, &group, 0, NULL, NULL);
    if (error == CL_SUCCESS && job->stream)
        error = keep_order(queue);
    if (work)
        clReleaseMemObject(work);
    return error;
}

static opdock_status build_entry(const opdock_job *job, const char *folder, struct entry *entry) {
    cl_device_id device = opdock_opencl_of(job)->device;
    struct kernel_limits *limits = &entry->limits;
    cl_kernel kernel = NULL;
    const opdock_status status =
        build_kernel(job, folder, entry->context, &entry->variant, &kernel);
    if (status != OPDOCK_OK)
        return status;
    cl_int error = clGetKernelWorkGroupInfo(kernel, device, CL_KERNEL_WORK_GROUP_SIZE,
                                            sizeof limits->group_size, &limits->group_size, NULL);
    if (error == CL_SUCCESS)
        error = clGetKernelWorkGroupInfo(kernel, device, CL_KERNEL_LOCAL_MEM_SIZE,
                                         sizeof limits->local_bytes, &limits->local_bytes, NULL);
    if (error == CL_SUCCESS)
        entry->kernel = kernel;
    else
        clReleaseKernel(kernel);
    return opencl_status(job->host, error, "asking a kernel for its limits");
}

opdock_status launch_kernel(const opdock_job *job, struct kernels *kernels,
                            const struct launch *launch) {
    cl_context context = NULL;
    opdock_status status = find_context(job, launch, &context);
    if (status != OPDOCK_OK)
        return status;
    struct entry *entry = hold(kernels, context, &launch->variant);
    if (!entry)
        return job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    if (!entry->kernel)
        status = build_entry(job, kernels->folder, entry);
    if (status == OPDOCK_OK)
        status = check_fit(job, launch, entry->limits);
    if (status == OPDOCK_OK && launch->groups)
        status = opencl_status(job->host, enqueue(job, entry, launch), "launching");
    let_go(kernels, entry);
    return status;
}
