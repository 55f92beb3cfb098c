/* The cpu plugin's entry point, flags and tables. */
#include "plugin.h"

#include <opdock/sdk/tables.h>

static const char *const untuned[] = {NULL};
static const char *const pointwise[] = {"lt",   "le",   "gt",  "ge",  "eq",       "ne",
                                        "lerp", "copy", "add", "mul", "activate", NULL};

static const opdock_flag threads = {
    .size = sizeof threads,
    .name = "threads",
    .help = "the most threads for one call; 0 is as many as the host allows",
    .max = MAX_THREADS,
    .tries = untuned};
static const opdock_flag thread_bytes = {
    .size = sizeof thread_bytes,
    .name = "thread_bytes",
    .help = "the fewest bytes, read and written, that are worth a thread",
    .preset = 128 << 10,
    .min = 1,
    .max = INT64_C(1) << 40,
    .tries = OPDOCK_WORDS("32768", "131072", "524288")};
static const opdock_flag stream_bytes = {
    .size = sizeof stream_bytes,
    .name = "stream_bytes",
    .help = "a call that moves at least this many bytes writes past the caches",
    .preset = 32 << 20,
    .max = INT64_C(1) << 40,
    .tries = OPDOCK_WORDS("8388608", "33554432", "268435456"),
    .readers = pointwise};
static const opdock_flag prefetch_bytes = {.size = sizeof prefetch_bytes,
                                           .name = "prefetch_bytes",
                                           .help = "how far ahead such a call prefetches",
                                           .preset = 1024,
                                           .max = 1 << 16,
                                           .tries = OPDOCK_WORDS("0", "1024", "4096"),
                                           .readers = pointwise};
static const opdock_flag read_streams = {
    .size = sizeof read_streams,
    .name = "read_streams",
    .help = "how many places each thread of such a call reads from in turn",
    .preset = 1,
    .min = 1,
    .max = MAX_PARTS,
    .tries = OPDOCK_WORDS("1", "2", "4", "6"),
    .readers = pointwise};
static const opdock_flag piece_bytes = {
    .size = sizeof piece_bytes,
    .name = "piece_bytes",
    .help = "how much of a collective goes through shared memory at once; alike on all ranks",
    .preset = 64 << 10,
    .min = 64,
    .max = 4 << 20,
    .tries = untuned};

opdock_status opdock_plugin_entry(const opdock_host *host, const opdock_plugin **plugin) {
    static const opdock_driver *const drivers[] = {&cpu_driver, NULL};
    static const opdock_flag *const flags[] = {[FLAG_THREADS] = &threads,
                                               [FLAG_THREAD_BYTES] = &thread_bytes,
                                               [FLAG_STREAM_BYTES] = &stream_bytes,
                                               [FLAG_PREFETCH_BYTES] = &prefetch_bytes,
                                               [FLAG_READ_STREAMS] = &read_streams,
                                               [FLAG_PIECE_BYTES] = &piece_bytes,
                                               NULL};
    static const opdock_impl *const *const families[] = {pointwise_impls,
                                                         arithmetic_impls,
                                                         norm_impls,
                                                         weights_impls,
                                                         linear_impls,
                                                         lookup_impls,
                                                         selection_impls,
                                                         attention_impls,
                                                         collective_impls,
                                                         softmax_impls,
                                                         rope_impls,
                                                         sample_impls,
                                                         NULL};
    static opdock_joined_impls impls;
    static const opdock_plugin self = {.size = sizeof self,
                                       .abi = OPDOCK_ABI,
                                       .name = "cpu",
                                       .drivers = drivers,
                                       .impls = impls.all,
                                       .flags = flags};
    fork_watch();
    *plugin = &self;
    return opdock_join_impls(host, &impls, families);
}
