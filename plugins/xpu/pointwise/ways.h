/* The ways to run a pointwise call, and what they share. */
#ifndef OPDOCK_XPU_WAYS_H
#define OPDOCK_XPU_WAYS_H

#include "plugin.h"
#include "work.h"

#include <opdock/sdk/tiling.h>

/* The settings that every pointwise kernel has, as its .cl files tell. A way's own come after. */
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
    SET_OWN
};
#define POINTWISE_SETTINGS                                                                         \
    "FAMILY", "OPERANDS", "SIZES", "TYPES", "VALUE", "REPEATS", "PACK", "FUSED", "FAST"

struct call {
    const opdock_job *job;
    opdock_pointwise plan;
    opdock_loop loop;
};

/* As an opdock_impl's functions. `accepts` and `draw` are optional. */
struct way {
    const char *(*accepts)(const struct call *call);
    opdock_status (*run)(const struct call *call);
    size_t (*describe)(const struct call *call, char *text, size_t capacity);
    size_t (*draw)(const struct call *call, char *svg, size_t capacity);
};

extern const struct way way_packed, way_strided, way_tiled, way_boxed;

static inline int size_of(const struct variant *variant, int operand) {
    return variant->settings[SET_SIZES] >> 4 * operand & 15;
}

/* ---- variant.c ---- */

/* A recipe's `generate`: what every pointwise kernel's own text comes after. */
const char *add_pointwise_texts(opdock_text *source, const struct variant *variant,
                                const opdock_job *job);

/* NULL, or why the device cannot compute the call to the contract. */
const char *arithmetic_refusal(const struct call *call);
/* Bit i: operand i does not move along that axis of the loop. */
uint32_t repeating_along(const struct call *call, int32_t axis);
uint32_t numbers_of(const struct call *call);
/* With no group size, and only the common settings. */
struct variant variant_of(const struct call *call, const struct recipe *recipe, uint32_t repeats);
/* Whether each buffer starts as the device's own do. One over a host's memory may not. */
bool buffers_are_aligned(const struct call *call);
#define UNALIGNED_BUFFER "a buffer lies over host memory that is not aligned"
struct work work_of(const struct call *call, const opdock_loop *piece);
/* With the call's buffers. */
struct launch launch_of(const struct call *call, struct variant variant);

/* ---- tile_maps.c ---- */

enum { SET_TILE_PACKS = SET_OWN, SET_CROSSED, SET_COLUMNS_LOG2, SET_ROWS_LOG2, SET_LOCAL_BYTES };

/* The conversion of one of the variant's crossed inputs. NULL, or the planner's refusal. */
const char *plan_conversion(opdock_conversion *conversion, const struct variant *variant,
                            const opdock_job *job, int operand);
const char *add_tile_maps(opdock_text *source, const struct variant *variant,
                          const opdock_job *job);

#endif
