/* The xpu plugin's entry point, and its tables of flags and implementations. */
#include "plugin.h"

#include <opdock/sdk/tables.h>

static const char *const untuned[] = {NULL};
static const char *const comparisons[] = {"lt", "le", "gt", "ge", "eq", "ne", NULL};
static const char *const group_sizes[] = {"128", "256", "512", NULL};

static const opdock_flag compare_fusion = {
    .size = sizeof compare_fusion,
    .type = OPDOCK_FLAG_BOOL,
    .name = "compare_fusion",
    .help = "compare and narrow to bytes in one vector step, and store them wide",
    .readers = comparisons};
static const opdock_flag fp16_fast = {
    .size = sizeof fp16_fast,
    .type = OPDOCK_FLAG_BOOL,
    .name = "fp16_fast",
    .help = "compare two f16 or two bf16 without widening them to f32",
    .readers = comparisons};
static const opdock_flag cache_bytes = {
    .size = sizeof cache_bytes,
    .name = "cache_bytes",
    .help = "how much of compiled kernels to keep on disk; 0 neither reads nor writes any",
    .preset = 256 << 20,
    .max = INT64_C(1) << 40,
    .tries = untuned};
static const opdock_flag row_packs = {
    .size = sizeof row_packs,
    .name = "row_packs",
    .help = "16-byte packs to a work-item of the packed kernel; 0 leaves it to the call",
    .max = 8,
    .tries = OPDOCK_WORDS("0", "1", "2", "4"),
    .readers = OPDOCK_WORDS("packed")};
static const opdock_flag box_bytes = {.size = sizeof box_bytes,
                                      .name = "box_bytes",
                                      .help = "the most that a group of boxed aims to load",
                                      .preset = 24 << 10,
                                      .min = 1 << 10,
                                      .max = 64 << 10,
                                      .tries = OPDOCK_WORDS("12288", "24576"),
                                      .readers = OPDOCK_WORDS("boxed")};

#define GROUP_FLAG(flag_name, kernels, size_preset, ...)                                           \
    &(const opdock_flag) {                                                                         \
        .size = sizeof(opdock_flag), .name = (flag_name),                                          \
        .help = "the most work-items in a group of " kernels, .preset = (size_preset), .min = 32,  \
        .max = 1024, .tries = group_sizes, .readers = OPDOCK_WORDS(__VA_ARGS__)                    \
    }

static const opdock_flag *const flags[] = {
    [FLAG_COMPARE_FUSION] = &compare_fusion,
    [FLAG_FP16_FAST] = &fp16_fast,
    [FLAG_CACHE_BYTES] = &cache_bytes,
    [FLAG_ROW_GROUP] =
        GROUP_FLAG("row_group", "the packed and strided kernels", 256, "packed", "strided"),
    [FLAG_ROW_PACKS] = &row_packs,
    [FLAG_TILE_GROUP] = GROUP_FLAG("tile_group", "the tiled kernel", 512, "tiled"),
    [FLAG_BOX_GROUP] = GROUP_FLAG("box_group", "the boxed kernel", 256, "boxed"),
    [FLAG_BOX_BYTES] = &box_bytes,
    [FLAG_SORT_GROUP] = GROUP_FLAG("sort_group", "selection's kernels", 256, "topk", "partition",
                                   "argpartition", "sort", "argsort", "moe_route"),
    NULL};

static opdock_status attach(const opdock_host *host, const char *kind, const void *native,
                            void **state) {
    (void)kind, (void)native;
    struct kernel_cache *cache = NULL;
    const opdock_status status = kernel_cache_create(host, &cache);
    *state = cache;
    return status;
}

static void detach(void *state) {
    kernel_cache_destroy(state);
}

opdock_status opdock_plugin_entry(const opdock_host *host, const opdock_plugin **plugin) {
    static const opdock_driver *const drivers[] = {&xpu_driver, NULL};
    static const opdock_impl *const *const families[] = {pointwise_impls, selection_impls,
                                                         attention_impls, NULL};
    static opdock_joined_impls impls;
    static const opdock_plugin self = {.size = sizeof self,
                                       .abi = OPDOCK_ABI,
                                       .name = "xpu",
                                       .attach = attach,
                                       .detach = detach,
                                       .drivers = drivers,
                                       .flags = flags,
                                       .impls = impls.all};
    *plugin = &self;
    return opdock_join_impls(host, &impls, families);
}
