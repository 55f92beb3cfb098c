/* The cuda plugin's entry point and tuning flags. */
#include "loaded.h"

#include <opdock/sdk/tables.h>

#include <stdlib.h>

static const char *const untuned[] = {NULL};

static const opdock_flag block_warps = {.size = sizeof block_warps,
                                        .name = "block_warps",
                                        .help =
                                            "warps in a block of the packed and strided kernels",
                                        .preset = 8,
                                        .min = 1,
                                        .max = 16,
                                        .tries = OPDOCK_WORDS("4", "8", "16"),
                                        .readers = OPDOCK_WORDS("packed", "strided")};
static const opdock_flag overlap_launch = {
    .size = sizeof overlap_launch,
    .type = OPDOCK_FLAG_BOOL,
    .name = "overlap_launch",
    .help = "from compute capability 9.0, set a kernel up while the one before it ends",
    .preset = 1,
    .tries = untuned};
static const opdock_flag bytes_in_flight = {
    .size = sizeof bytes_in_flight,
    .name = "bytes_in_flight",
    .help =
        "the most that one multiprocessor loads at once in a large pointwise call; 0 is no limit",
    .max = 1 << 20,
    .tries = OPDOCK_WORDS("0", "40960", "57344", "81920"),
    .readers = OPDOCK_WORDS("packed")};
static const opdock_flag team_warps = {
    .size = sizeof team_warps,
    .name = "team_warps",
    .help = "warps to a row in block and split selection; 0 leaves it to the call's size",
    .max = 32,
    .tries = OPDOCK_WORDS("0", "2", "4", "8", "16", "32"),
    .readers = OPDOCK_WORDS("block", "split")};
static const opdock_flag group_vectors = {
    .size = sizeof group_vectors,
    .name = "group_vectors",
    .help = "16-byte vectors that topk keeps one key of in shared memory; 0 leaves it to the size",
    .max = 32,
    .tries = OPDOCK_WORDS("0", "2", "8", "32"),
    .readers = OPDOCK_WORDS("block", "split")};
static const opdock_flag descent_bytes = {
    .size = sizeof descent_bytes,
    .name = "descent_bytes",
    .help = "how much of each level split topk aims to read again, for a row",
    .preset = 64 << 10,
    .max = 1 << 30,
    .readers = OPDOCK_WORDS("split")};
static const opdock_flag sort_waves = {
    .size = sizeof sort_waves,
    .name = "sort_waves",
    .help = "waves of blocks in a pass of a radix sort that moves 8 bytes or more for an element",
    .preset = 16,
    .min = 1,
    .max = 128,
    .readers = OPDOCK_WORDS("radix", "sort")};
static const opdock_flag lane_elements = {
    .size = sizeof lane_elements,
    .name = "lane_elements",
    .help =
        "from so many elements for each multiprocessor, a lane of warp selection holds 16, not 8",
    .preset = 40000,
    .max = 1 << 30,
    .tries = OPDOCK_WORDS("0", "40000", "1073741824"),
    .readers = OPDOCK_WORDS("warp")};
static const opdock_flag box_bytes = {
    .size = sizeof box_bytes,
    .name = "box_bytes",
    .help = "how much of a large input a block of boxed takes; each further one adds half",
    .preset = 26 << 10,
    .min = 1 << 10,
    .max = 48 << 10,
    .tries = OPDOCK_WORDS("13312", "26624", "39936"),
    .readers = OPDOCK_WORDS("boxed")};
static const char *const tile_read_choices[] = {"wide", "exchanged", "straight", NULL};
static const opdock_flag tile_read = {
    .size = sizeof tile_read,
    .type = OPDOCK_FLAG_ENUM,
    .name = "tile_read",
    .help = "how a tiled copy with no cast reads shared memory; the last two are for comparison",
    .choices = tile_read_choices,
    .tries = untuned};
static const opdock_flag section_bytes = {
    .size = sizeof section_bytes,
    .name = "section_bytes",
    .help = "keys and values of the heads that hopper attention works on together, to stay in L2",
    .preset = 16 << 20,
    .max = 1 << 30,
    .readers = OPDOCK_WORDS("hopper")};
static const opdock_flag decode_bytes = {
    .size = sizeof decode_bytes,
    .name = "decode_bytes",
    .help = "shared memory of a multiprocessor that the warps of decode attention fill",
    .preset = 228 << 10,
    .max = 1 << 20,
    .tries = OPDOCK_WORDS("86016", "129024", "172032", "233472"),
    .readers = OPDOCK_WORDS("decode")};
static const opdock_flag decode_warps = {
    .size = sizeof decode_warps,
    .name = "decode_warps",
    .help = "warps in a block of a large call of decode attention; 0 leaves it to the call's size",
    .max = 8,
    .tries = OPDOCK_WORDS("0", "1", "2", "4"),
    .readers = OPDOCK_WORDS("decode")};
static const opdock_flag cluster_keys = {
    .size = sizeof cluster_keys,
    .name = "cluster_keys",
    .help = "up to so many keys for a block, decode attention takes its kernel of least latency; "
            "four times as many with kv_len",
    .preset = 256,
    .max = 1 << 16,
    .tries = OPDOCK_WORDS("0", "128", "256", "1024"),
    .readers = OPDOCK_WORDS("decode")};
static const opdock_flag scan_keys = {
    .size = sizeof scan_keys,
    .name = "scan_keys",
    .help = "from so many keys in all blocks together, attention first looks for tiles that its "
            "mask hides",
    .preset = 1 << 15,
    .max = 1LL << 40,
    .tries = OPDOCK_WORDS("0", "32768", "1099511627776"),
    .readers = OPDOCK_WORDS("attention")};
static const opdock_flag collective_blocks = {
    .size = sizeof collective_blocks,
    .name = "collective_blocks",
    .help = "the most blocks of a collective; 0 is as many as fit; alike on all ranks",
    .max = 256,
    .tries = untuned};
static const opdock_flag round_bytes = {
    .size = sizeof round_bytes,
    .name = "round_bytes",
    .help = "how much a block of two_shot takes between two barriers; alike on all ranks",
    .preset = 128 << 10,
    .min = 2 << 10,
    .max = 1 << 20,
    .tries = untuned};
static const opdock_flag ring_bytes = {
    .size = sizeof ring_bytes,
    .name = "ring_bytes",
    .help = "shared memory that a block of skinny fills; 0 leaves room for the next kernel's block",
    .max = 1 << 20,
    .tries = OPDOCK_WORDS("0", "57344", "75776", "114688", "229376"),
    .readers = OPDOCK_WORDS("skinny")};
static const opdock_flag skinny_blocks = {
    .size = sizeof skinny_blocks,
    .name = "skinny_blocks",
    .help = "how many blocks of skinny run at once; 0 is one for each multiprocessor",
    .max = 1 << 20,
    .tries = untuned,
    .readers = OPDOCK_WORDS("skinny")};
static const opdock_flag row_warps = {
    .size = sizeof row_warps,
    .name = "row_warps",
    .help = "how many of such a block's 8 warps take different rows; 0 leaves it to the size",
    .max = 8,
    .tries = OPDOCK_WORDS("0", "1", "2", "4", "8"),
    .readers = OPDOCK_WORDS("skinny")};
static const opdock_flag depth_parts = {
    .size = sizeof depth_parts,
    .name = "depth_parts",
    .help =
        "from compute capability 9.0, blocks of skinny that share a sum; 0 leaves it to the size",
    .max = 8,
    .tries = OPDOCK_WORDS("0", "1", "2", "4", "8"),
    .readers = OPDOCK_WORDS("skinny")};
static const opdock_flag prefetch_bytes = {
    .size = sizeof prefetch_bytes,
    .name = "prefetch_bytes",
    .help =
        "the most weights that a block of skinny brings into L2 before the previous kernel ends",
    .preset = 128 << 10,
    .max = 1 << 20,
    .tries = OPDOCK_WORDS("0", "65536", "131072"),
    .readers = OPDOCK_WORDS("skinny")};
static const opdock_flag rope_heads = {.size = sizeof rope_heads,
                                       .name = "rope_heads",
                                       .help = "heads that share their sines in rope_put, and in "
                                               "rope of f32 or f64; 0 leaves it to the size",
                                       .max = 64,
                                       .tries = OPDOCK_WORDS("0", "2", "4", "8", "16"),
                                       .readers = OPDOCK_WORDS("teams")};

opdock_status opdock_plugin_entry(const opdock_host *host, const opdock_plugin **plugin) {
    static const opdock_driver *const drivers[] = {&cuda_driver, NULL};
    static const opdock_flag *const flags[] = {[FLAG_BLOCK_WARPS] = &block_warps,
                                               [FLAG_OVERLAP_LAUNCH] = &overlap_launch,
                                               [FLAG_BYTES_IN_FLIGHT] = &bytes_in_flight,
                                               [FLAG_TEAM_WARPS] = &team_warps,
                                               [FLAG_GROUP_VECTORS] = &group_vectors,
                                               [FLAG_DESCENT_BYTES] = &descent_bytes,
                                               [FLAG_SORT_WAVES] = &sort_waves,
                                               [FLAG_LANE_ELEMENTS] = &lane_elements,
                                               [FLAG_BOX_BYTES] = &box_bytes,
                                               [FLAG_TILE_READ] = &tile_read,
                                               [FLAG_SECTION_BYTES] = &section_bytes,
                                               [FLAG_DECODE_BYTES] = &decode_bytes,
                                               [FLAG_DECODE_WARPS] = &decode_warps,
                                               [FLAG_CLUSTER_KEYS] = &cluster_keys,
                                               [FLAG_SCAN_KEYS] = &scan_keys,
                                               [FLAG_COLLECTIVE_BLOCKS] = &collective_blocks,
                                               [FLAG_ROUND_BYTES] = &round_bytes,
                                               [FLAG_RING_BYTES] = &ring_bytes,
                                               [FLAG_SKINNY_BLOCKS] = &skinny_blocks,
                                               [FLAG_ROW_WARPS] = &row_warps,
                                               [FLAG_DEPTH_PARTS] = &depth_parts,
                                               [FLAG_PREFETCH_BYTES] = &prefetch_bytes,
                                               [FLAG_ROPE_HEADS] = &rope_heads,
                                               NULL};
    static const opdock_impl *const *const families[] = {
        pointwise_impls, selection_impls, attention_impls, collective_impls,
        norm_impls,      weights_impls,   linear_impls,    lookup_impls,
        rope_impls,      sample_impls,    experts_impls,   NULL};
    static opdock_joined_impls impls;
    static const opdock_plugin self = {.size = sizeof self,
                                       .abi = OPDOCK_ABI,
                                       .name = "cuda",
                                       .drivers = drivers,
                                       .impls = impls.all,
                                       .flags = flags,
                                       .attach = loaded_code_attach,
                                       .detach = free};
    *plugin = &self;
    return opdock_join_impls(host, &impls, families);
}
