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

static const opdock_flag attention_typed = {
    .size = sizeof attention_typed,
    .name = "attention_typed",
    .help = "the fewest scores or elements of k for which attention with pages, windows and the "
            "like compiles a kernel for the call's dtypes",
    .preset = 1 << 21,
    .max = INT64_C(1) << 60,
    .tries = untuned};
static const opdock_flag norm_runs = {
    .size = sizeof norm_runs,
    .name = "norm_runs",
    .help = "runs of 8 elements that a work-item of a large norm or softmax loads at once",
    .preset = 4,
    .min = 1,
    .max = 8,
    .tries = OPDOCK_WORDS("1", "2", "4", "8"),
    .readers = OPDOCK_WORDS("rmsnorm", "add_rmsnorm", "layernorm", "softmax")};
static const opdock_flag linear_typed = {
    .size = sizeof linear_typed,
    .name = "linear_typed",
    .help =
        "the fewest values in a weight for which linear compiles a kernel for the call's dtypes",
    .preset = 1 << 20,
    .max = INT64_C(1) << 60,
    .tries = untuned};
static const opdock_flag linear_group = {
    .size = sizeof linear_group,
    .name = "linear_group",
    .help = "the most work-items in a group of the streamed kernel",
    .preset = 256,
    .min = 32,
    .max = 1024,
    .tries = OPDOCK_WORDS("32", "64", "128", "256", "512"),
    .readers = OPDOCK_WORDS("streamed")};
static const opdock_flag linear_items = {
    .size = sizeof linear_items,
    .name = "linear_items",
    .help = "the work-items for each compute unit that the streamed kernel aims to launch",
    .preset = 256,
    .min = 32,
    .max = 1 << 16,
    .tries = OPDOCK_WORDS("256", "512", "1024", "2048", "8192"),
    .readers = OPDOCK_WORDS("streamed")};
static const opdock_flag linear_ahead = {
    .size = sizeof linear_ahead,
    .name = "linear_ahead",
    .help = "the most values in a chunk that the streamed kernel loads a step before its use",
    .preset = 8,
    .max = 32,
    .tries = OPDOCK_WORDS("0", "8", "16", "32"),
    .readers = OPDOCK_WORDS("streamed")};
static const opdock_flag linear_tokens = {
    .size = sizeof linear_tokens,
    .name = "linear_tokens",
    .help = "the most tokens that the streamed kernel takes in one pass over the weight",
    .preset = 4,
    .min = 1,
    .max = 8,
    .tries = OPDOCK_WORDS("2", "4", "8"),
    .readers = OPDOCK_WORDS("streamed")};
static const opdock_flag linear_tile = {
    .size = sizeof linear_tile,
    .name = "linear_tile",
    .help = "the side of a work-item's square of sums in tiled linear; 0 leaves it to the call",
    .max = 8,
    .tries = OPDOCK_WORDS("0", "4", "8"),
    .readers = OPDOCK_WORDS("linear")};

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
    [FLAG_ROW_GROUP] = GROUP_FLAG("row_group", "the packed, strided and teams kernels", 256,
                                  "packed", "strided", "teams"),
    [FLAG_ROW_PACKS] = &row_packs,
    [FLAG_TILE_GROUP] = GROUP_FLAG("tile_group", "the tiled kernel", 512, "tiled"),
    [FLAG_BOX_GROUP] = GROUP_FLAG("box_group", "the boxed kernel", 256, "boxed"),
    [FLAG_BOX_BYTES] = &box_bytes,
    [FLAG_SORT_GROUP] = GROUP_FLAG("sort_group", "selection's kernels", 256, "topk", "partition",
                                   "argpartition", "sort", "argsort", "moe_route"),
    [FLAG_RADIX_GROUP] = GROUP_FLAG("radix_group", "the radix kernels", 1024, "radix"),
    [FLAG_ATTENTION_TYPED] = &attention_typed,
    [FLAG_NORM_RUNS] = &norm_runs,
    [FLAG_LINEAR_TYPED] = &linear_typed,
    [FLAG_LINEAR_GROUP] = &linear_group,
    [FLAG_LINEAR_ITEMS] = &linear_items,
    [FLAG_LINEAR_AHEAD] = &linear_ahead,
    [FLAG_LINEAR_TOKENS] = &linear_tokens,
    [FLAG_LINEAR_TILE] = &linear_tile,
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
    static const opdock_impl *const *const families[] = {pointwise_impls,
                                                         selection_impls,
                                                         attention_impls,
                                                         norm_impls,
                                                         weights_impls,
                                                         linear_impls,
                                                         lookup_impls,
                                                         rope_impls,
                                                         sample_impls,
                                                         experts_impls,
                                                         NULL};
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
