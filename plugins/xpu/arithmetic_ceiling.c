/* Launches the loop of multiply-adds whose throughput is the ceiling for products. OpenCL 1.2 has
 * no matrix instructions, so factors narrower than f32 are multiplied as f32. */
#include "plugin.h"

#include "arithmetic_ceiling_cl.h"

#include <opdock/sdk/number.h>

enum { CHAINS = 8, CHAIN_BYTES = 64, GROUP_SIZE = 128 };
enum { GROUPS_PER_COMPUTE_UNIT = 12, FEWEST_ROUNDS = 64 };

struct request {
    struct kernel_cache *cache;
    bool wide;
    uint64_t operations;
};

static opdock_status run(const opdock_job *job, bool shrunk, const void *user) {
    static const char *const settings[] = {"WIDE", "CHAINS", NULL};
    static const char *const sources[] = {arithmetic_ceiling_cl, NULL};
    static const struct kernel_def def = {"arithmetic_ceiling", settings, sources, NULL};
    const struct request *request = user;
    const opdock_opencl *device = opdock_opencl_of(job);
    (void)shrunk;
    const int32_t group = (int32_t)least_of(GROUP_SIZE, device->group_size);
    const uint64_t numbers = CHAIN_BYTES / (request->wide ? sizeof(double) : sizeof(float));
    const int64_t all_rounds =
        (int64_t)(request->operations / (numbers * CHAINS * 2 * (uint64_t)group));
    const int64_t groups =
        most_of(1, least_of(all_rounds / FEWEST_ROUNDS,
                            (int64_t)device->compute_units * GROUPS_PER_COMPUTE_UNIT));
    const int64_t rounds = divide_up(all_rounds, groups);
    const struct launch launch = {.variant = {&def, group, {request->wide, CHAINS}},
                                  .groups = groups,
                                  .buffer_count = 1,
                                  .args = &rounds,
                                  .args_bytes = sizeof rounds};
    return launch_kernel(job, request->cache, &launch);
}

opdock_status arithmetic_ceiling_launch(const opdock_job *job, struct kernel_cache *cache,
                                        opdock_type type, uint64_t operations) {
    const bool wide = type == OPDOCK_F64;
    if (wide && !has_feature(job, OPDOCK_OPENCL_F64))
        return job->host->fail(OPDOCK_ERROR_UNSUPPORTED, NO_F64);
    if (!opdock_is_float(type) && !opdock_is_fp8(type) && type != OPDOCK_I8 && type != OPDOCK_U8)
        return job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "only floats and bytes have a ceiling");
    return run_within_limits(job, NULL, run, &(struct request){cache, wide, operations});
}
