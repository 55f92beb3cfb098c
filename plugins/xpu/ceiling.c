/* Launches the plain copy and read kernels, whose throughput is the ceiling that ops are measured
 * against. Each moves as many bytes in all as the op does. */
#include "plugin.h"

#include "ceiling_cl.h"

enum { COPY_KERNEL, READ_KERNEL };
enum { READS = 4, LINE_VECTORS = 32 };

const char *const ceiling_names[] = {"a copy kernel", "a read kernel", NULL};

struct ceiling {
    struct kernel_cache *cache;
    uint32_t which;
    cl_mem memory;
    uint64_t bytes;
};

static opdock_status run(const opdock_job *job, bool shrunk, const void *user) {
    static const char *const settings[] = {"READS", NULL};
    static const char *const sources[] = {ceiling_cl, NULL};
    static const struct kernel_def def = {"ceiling", settings, sources, NULL};
    const struct ceiling *ceiling = user;
    (void)shrunk;
    const int64_t vectors = (int64_t)(ceiling->bytes / VECTOR_BYTES);
    const int32_t reads = ceiling->which == READ_KERNEL && vectors ? READS : 1;
    const int64_t count = reads > 1 ? vectors : vectors / 2 / LINE_VECTORS * LINE_VECTORS;
    const int32_t group = group_size_from_flag(job, FLAG_ROW_GROUP);
    const struct launch launch = {.variant = {&def, group, {reads}},
                                  .groups = count ? divide_up(count, (int64_t)group * reads) : 1,
                                  .buffer_count = 1,
                                  .written = 1,
                                  .buffers = {ceiling->memory},
                                  .args = &count,
                                  .args_bytes = sizeof count};
    return launch_kernel(job, ceiling->cache, &launch);
}

opdock_status ceiling_launch(const opdock_job *job, struct kernel_cache *cache, uint32_t which,
                             cl_mem memory, uint64_t bytes) {
    return run_within_limits(job, NULL, run, &(struct ceiling){cache, which, memory, bytes});
}
