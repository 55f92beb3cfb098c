/* The host's side of the pointwise kernels: a launcher for each, and what the launchers share. */
#ifndef OPDOCK_XPU_POINTWISE_LAUNCH_H
#define OPDOCK_XPU_POINTWISE_LAUNCH_H

#include "kernel_args.h"
#include "plugin.h"

#include <opdock/sdk/tiling.h>

/* The settings that every pointwise kernel has; the .cl files explain them. A kernel's further
 * settings start at SET_KERNEL_SPECIFIC. */
enum {
    SET_FAMILY,
    SET_OPERANDS,
    SET_SIZES,
    SET_TYPES,
    SET_VALUE,
    SET_REPEATS,
    SET_PACK,
    SET_FUSED,
    SET_FAST,
    SET_KERNEL_SPECIFIC
};
#define POINTWISE_SETTINGS                                                                         \
    "FAMILY", "OPERANDS", "SIZES", "TYPES", "VALUE", "REPEATS", "PACK", "FUSED", "FAST"

/* The values of FAMILY that follow those in kernel_args.h. No kernel tests for these. */
enum { BINARY = MOVE + 1, ACTIVATE };
/* The values of TYPES for a kernel that reads its dtypes from its arguments. */
enum { ANY_TYPES = -1, ANY_WITH_FP8 = -2 };

struct call {
    const opdock_job *job;
    opdock_pointwise plan;
    opdock_loop loop;
};

/* One kernel's versions of opdock_impl's functions. `accepts` and `draw` are optional. */
struct launcher {
    const char *(*accepts)(const struct call *call);
    opdock_status (*run)(const struct call *call);
    size_t (*describe)(const struct call *call, char *text, size_t capacity);
    size_t (*draw)(const struct call *call, char *svg, size_t capacity);
};

extern const struct launcher packed_launcher, strided_launcher, tiled_launcher, boxed_launcher;

static inline int element_size(const struct variant *variant, int operand) {
    return variant->settings[SET_SIZES] >> 4 * operand & 15;
}

/* ---- variant.c ---- */

/* A kernel_def's `generate`: adds the sources that precede every pointwise kernel's own. */
const char *add_pointwise_sources(opdock_text *source, const struct variant *variant,
                                  const opdock_job *job);

/* Returns NULL, or why the device's arithmetic cannot give the results that the op specifies. */
const char *arithmetic_refusal(const struct call *call);
/* Bit i: operand i has stride 0 along that axis of the loop. */
uint32_t broadcast_along(const struct call *call, int32_t axis);
uint32_t scalar_operands(const struct call *call);
/* Fills in only the common settings, and leaves the work-group size 0. */
struct variant variant_of(const struct call *call, const struct kernel_def *def, uint32_t repeats);
/* Whether every buffer starts on a vector boundary. One over host memory may not. */
bool buffers_are_aligned(const struct call *call);
#define UNALIGNED_BUFFER "a buffer lies over host memory that is not aligned"
struct pointwise_args common_args(const struct call *call, const opdock_loop *piece);
/* A launch with only the variant and the call's buffers filled in. */
struct launch launch_of(const struct call *call, struct variant variant);

/* ---- tile_maps.c ---- */

enum {
    SET_TILE_PACKS = SET_KERNEL_SPECIFIC,
    SET_CROSSED,
    SET_COLUMNS_LOG2,
    SET_ROWS_LOG2,
    SET_LOCAL_BYTES
};

/* Plans the layout conversion of one transposed input. Returns NULL, or the planner's refusal. */
const char *plan_conversion(opdock_conversion *conversion, const struct variant *variant,
                            const opdock_job *job, int operand);
const char *add_tile_maps(opdock_text *source, const struct variant *variant,
                          const opdock_job *job);

#endif
