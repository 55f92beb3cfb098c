/* Launches the bare loops. Each moves as many bytes in all as the op does. */
#include "plugin.h"

#include "ceiling_cl.h"

enum { COPY_KERNEL, READ_KERNEL };
enum { READS = 4, LINE_VECTORS = 32 };

const char *const ceiling_names[] = {"a copy kernel", "a read kernel", NULL};

struct ceiling {
    struct kernels *kernels;
    uint32_t which;
    cl_mem memory;
    uint64_t bytes;
};

static opdock_status run(const opdock_job *job, bool shrunk, const void *user) {
    static const char *const settings[] = {"READS", NULL};
    static const char *const texts[] = {ceiling_cl, NULL};
    static const struct recipe recipe = {"ceiling", settings, texts, NULL};
    const struct ceiling *ceiling = user;
    (void)shrunk;
    const int64_t vectors = (int64_t)(ceiling->bytes / VECTOR_BYTES);
    const int32_t reads = ceiling->which == READ_KERNEL && vectors ? READS : 1;
    const int64_t count = reads > 1 ? vectors : vectors / 2 / LINE_VECTORS * LINE_VECTORS;
    const int32_t group = group_size_by(job, FLAG_ROW_GROUP);
    const struct launch launch = {.variant = {&recipe, group, {reads}},
                                  .groups = count ? divide_up(count, (int64_t)group * reads) : 1,
                                  .buffer_count = 1,
                                  .written = 1,
                                  .buffers = {ceiling->memory},
                                  .work = &count,
                                  .work_bytes = sizeof count};
    return launch_kernel(job, ceiling->kernels, &launch);
}

opdock_status ceiling_launch(const opdock_job *job, struct kernels *kernels, uint32_t which,
                             cl_mem memory, uint64_t bytes) {
    return run_fitted(job, NULL, run, &(struct ceiling){kernels, which, memory, bytes});
}
