/* Caches the built kernels in memory, and launches them.
 *
 * A cl_kernel holds its arguments, so a thread locks the kernel's entry from setting them until the
 * launch. The first thread also builds the kernel under that lock, and so blocks only the threads
 * that want the same kernel. */
#include "plugin.h"

#include <opdock/sdk/cache.h>
#include <opdock/sdk/fork.h>

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* Evicting past MAX_KERNELS also frees, in time, the contexts that their host has released. */
enum { BUCKETS = 256, MAX_KERNELS = 1024 };

/* An entry retains its context, so no other context can reuse that address. */
struct entry {
    struct entry *next;
    cl_context context;
    struct variant variant;
    uint64_t last_used; /* by the cache's clock */
    int32_t users;
    pthread_mutex_t lock; /* guards the fields below */
    cl_kernel kernel;
    struct kernel_limits limits;
};

struct kernel_cache {
    const opdock_host *host;
    char *folder;
    pthread_mutex_t lock; /* guards the fields below */
    uint64_t clock;
    int32_t count;
    struct entry *buckets[BUCKETS];
};

opdock_status kernel_cache_create(const opdock_host *host, struct kernel_cache **cache) {
    *cache = calloc(1, sizeof **cache);
    if (!*cache)
        return host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    (*cache)->host = host;
    (*cache)->folder = opdock_cache_folder("xpu");
    pthread_mutex_init(&(*cache)->lock, NULL);
    return OPDOCK_OK;
}

static void remove_entry(struct kernel_cache *cache, struct entry **link) {
    struct entry *entry = *link;
    *link = entry->next;
    cache->count--;
    if (entry->kernel)
        clReleaseKernel(entry->kernel);
    clReleaseContext(entry->context);
    pthread_mutex_destroy(&entry->lock);
    free(entry);
}

/* A forked child must not call the driver, so it frees nothing. */
void kernel_cache_destroy(struct kernel_cache *cache) {
    if (!cache || opdock_refuse_forked(cache->host, "OpenCL") != OPDOCK_OK)
        return;
    for (struct entry **bucket = cache->buckets; bucket < cache->buckets + BUCKETS; bucket++)
        while (*bucket)
            remove_entry(cache, bucket);
    pthread_mutex_destroy(&cache->lock);
    free(cache->folder);
    free(cache);
}

static void evict_oldest(struct kernel_cache *cache) {
    struct entry **oldest = NULL;
    for (struct entry **bucket = cache->buckets; bucket < cache->buckets + BUCKETS; bucket++)
        for (struct entry **link = bucket; *link; link = &(*link)->next)
            if (!(*link)->users && (!oldest || (*link)->last_used < (*oldest)->last_used))
                oldest = link;
    if (oldest)
        remove_entry(cache, oldest);
}

static struct entry **bucket_of(struct kernel_cache *cache, const struct variant *variant) {
    uint64_t hash = (uintptr_t)variant->def;
    for (int i = 0; i < MAX_SETTINGS; i++)
        hash = (hash + (uint32_t)variant->settings[i]) * 0x9e3779b97f4a7c15U;
    return &cache->buckets[(hash >> 32) % BUCKETS];
}

static bool entry_matches(const struct entry *entry, cl_context context,
                          const struct variant *variant) {
    return entry->context == context && entry->variant.def == variant->def &&
           entry->variant.group_size == variant->group_size &&
           memcmp(entry->variant.settings, variant->settings, sizeof variant->settings) == 0;
}

/* Finds or adds the variant's entry, and returns it locked. Returns NULL if memory ran out. */
static struct entry *acquire_entry(struct kernel_cache *cache, cl_context context,
                                   const struct variant *variant) {
    struct entry **bucket = bucket_of(cache, variant);
    pthread_mutex_lock(&cache->lock);
    struct entry *entry = *bucket;
    while (entry && !entry_matches(entry, context, variant))
        entry = entry->next;
    if (!entry && (entry = malloc(sizeof *entry))) {
        if (cache->count >= MAX_KERNELS)
            evict_oldest(cache);
        *entry = (struct entry){.next = *bucket, .context = context, .variant = *variant};
        pthread_mutex_init(&entry->lock, NULL);
        clRetainContext(context);
        *bucket = entry;
        cache->count++;
    }
    if (entry) {
        entry->users++;
        entry->last_used = ++cache->clock;
    }
    pthread_mutex_unlock(&cache->lock);
    if (entry)
        pthread_mutex_lock(&entry->lock);
    return entry;
}

static void release_entry(struct kernel_cache *cache, struct entry *entry) {
    pthread_mutex_unlock(&entry->lock);
    pthread_mutex_lock(&cache->lock);
    entry->users--;
    pthread_mutex_unlock(&cache->lock);
}

/* Finds the context of the job's queue, and checks the queue and the buffers against it, since not
 * every driver refuses those of another context or device. */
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
        cl_context buffer_context = NULL;
        cl_mem_flags flags = 0;
        if (!launch->buffers[i])
            continue;
        clGetMemObjectInfo(launch->buffers[i], CL_MEM_CONTEXT, sizeof(cl_context), &buffer_context,
                           NULL);
        clGetMemObjectInfo(launch->buffers[i], CL_MEM_FLAGS, sizeof flags, &flags, NULL);
        if (buffer_context != *context)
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
    cl_mem args = launch->args_in_buffer
                      ? clCreateBuffer(entry->context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR,
                                       launch->args_bytes, (void *)launch->args, &error)
                      : NULL;
    for (; index < (cl_uint)launch->buffer_count && error == CL_SUCCESS; index++)
        error = clSetKernelArg(entry->kernel, index, sizeof(cl_mem), &launch->buffers[index]);
    if (error == CL_SUCCESS)
        error = args ? clSetKernelArg(entry->kernel, index, sizeof(cl_mem), &args)
                     : clSetKernelArg(entry->kernel, index, launch->args_bytes, launch->args);
    if (error == CL_SUCCESS && launch->local_bytes)
        error = clSetKernelArg(entry->kernel, index + 1, launch->local_bytes, NULL);
    if (error == CL_SUCCESS && job->stream)
        error = enforce_queue_order(queue);
    if (error == CL_SUCCESS)
        error =
            clEnqueueNDRangeKernel(queue, entry->kernel, 1, NULL, &items, &group, 0, NULL, NULL);
    if (error == CL_SUCCESS && job->stream)
        error = enforce_queue_order(queue);
    if (args)
        clReleaseMemObject(args);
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

opdock_status launch_kernel(const opdock_job *job, struct kernel_cache *cache,
                            const struct launch *launch) {
    cl_context context = NULL;
    opdock_status status = find_context(job, launch, &context);
    if (status != OPDOCK_OK)
        return status;
    struct entry *entry = acquire_entry(cache, context, &launch->variant);
    if (!entry)
        return job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    if (!entry->kernel)
        status = build_entry(job, cache->folder, entry);
    if (status == OPDOCK_OK)
        status = check_limits(job, launch, entry->limits);
    if (status == OPDOCK_OK && launch->groups)
        status = opencl_status(job->host, enqueue(job, entry, launch), "launching");
    release_entry(cache, entry);
    return status;
}

opdock_status launch_in_batches(const opdock_job *job, struct launch launch, int64_t *first) {
    const int64_t groups = launch.groups;
    opdock_status status = OPDOCK_OK;
    for (*first = 0; *first < groups && status == OPDOCK_OK; *first += launch.groups) {
        launch.groups = least_of(MAX_GROUPS, groups - *first);
        status = launch_kernel(job, job->state, &launch);
    }
    return status;
}
