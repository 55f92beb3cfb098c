/* The selection implementations: "local" for rows that fit in local memory, "merge" for any, and
 * "radix" for topk of long rows. */
#include "launch.h"

enum { MERGE = 10, RADIX = 30, LOCAL = 50 }; /* priorities */

static int32_t priority(const opdock_job *job) {
    return ((const struct impl_data *)job->data)->merges ? MERGE : LOCAL;
}

#define SORT(impl_name, merges, op_name, op_code)                                                  \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = (impl_name), .op = (op_name), .kind = "xpu",          \
        .data = &(const struct impl_data){op_code, merges}, .priority = priority,                  \
        .accepts = sort_accepts, .run = sort_run, .describe = sort_describe                        \
    }
#define SORTS(...) SORT("local", false, __VA_ARGS__), SORT("merge", true, __VA_ARGS__)

static const opdock_impl radix = {.size = sizeof radix,
                                  .name = "radix",
                                  .op = "topk",
                                  .kind = "xpu",
                                  .data = &(const struct impl_data){OPDOCK_TOPK, true},
                                  .fixed_priority = RADIX,
                                  .accepts = topk_accepts,
                                  .run = topk_run};

static const opdock_impl moe = {.size = sizeof moe,
                                .name = "local",
                                .op = "moe_route",
                                .kind = "xpu",
                                .accepts = moe_accepts,
                                .run = moe_run,
                                .describe = moe_describe};

const opdock_impl *const selection_impls[] = {SORTS("topk", OPDOCK_TOPK),
                                              SORTS("partition", OPDOCK_PARTITION),
                                              SORTS("argpartition", OPDOCK_ARGPARTITION),
                                              SORTS("sort", OPDOCK_SORT),
                                              SORTS("argsort", OPDOCK_ARGSORT),
                                              &radix,
                                              &moe,
                                              NULL};
