/* The host's side of the format xpu/planes: see planes.h. */
#ifndef OPDOCK_XPU_WEIGHTS_FORMAT_H
#define OPDOCK_XPU_WEIGHTS_FORMAT_H

#include "planes.h"
#include "runs/runs.h"

extern const opdock_format planes_format;

struct planes {
    struct weight weight;
    int64_t factors_offset; /* where the values and their high bits end */
    int64_t bytes;
};

struct planes planes_of(const opdock_packed *packed);
/* For a matrix that is packed or is a tensor. Its offsets count from offset_of(arg). */
struct weight weight_of(const opdock_arg *arg);
/* The values in a chunk. */
int32_t chunk_length(const struct weight *weight);
/* Whether its values or any of its factors are f64. */
bool holds_f64(const struct weight *weight);

/* A kernel_def's `generate`: adds the sources for runs, and then planes.h and read.cl. The kernel
 * needs these settings. */
const char *add_weight_sources(opdock_text *source, const struct variant *variant,
                               const opdock_job *job);
#define WEIGHT_SETTINGS "WIDE", "TYPES", "VALUE", "BITS"
enum { SET_WIDE, SET_TYPES, SET_VALUE, SET_BITS, SET_KERNEL_SPECIFIC };

/* A variant that reads the encoding from its arguments. */
static inline struct variant untyped_variant(const struct kernel_def *def, int32_t group_size,
                                             bool wide) {
    return (struct variant){def, group_size, {wide, -1, -1, -1}};
}

#endif
