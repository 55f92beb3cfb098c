/* Chooses a pointwise kernel's variant from the op, dtypes and flags, and fills in the arguments
 * that all the kernels share. */
#include "launch.h"

#include "activation_cl.h"
#include "fp8_cl.h"
#include "pointwise_activate_cl.h"
#include "pointwise_binary_cl.h"
#include "pointwise_cast_fp8_cl.h"
#include "pointwise_compare_cl.h"
#include "pointwise_copy_cl.h"
#include "pointwise_elements_cl.h"
#include "pointwise_kernel_args_h.h"
#include "pointwise_lerp_cl.h"
#include "pointwise_values_cl.h"

enum { WEIGHT = 3 };

_Static_assert(OPDOCK_ADD == 8, "binary.cl has this number");

const char *add_pointwise_sources(opdock_text *source, const struct variant *variant,
                                  const opdock_job *job) {
    static const char *const ops[] = {
        [COMPARE] = pointwise_compare_cl, [LERP] = pointwise_lerp_cl,
        [CAST] = pointwise_copy_cl,       [MOVE] = pointwise_copy_cl,
        [BINARY] = pointwise_binary_cl,   [ACTIVATE] = pointwise_activate_cl};
    const int32_t family = variant->settings[SET_FAMILY];
    (void)job;
    opdock_text_add(source, "%s%s%s", pointwise_kernel_args_h, pointwise_elements_cl,
                    pointwise_values_cl);
    if (variant->settings[SET_TYPES] == ANY_WITH_FP8)
        opdock_text_add(source, "%s%s", fp8_cl, pointwise_cast_fp8_cl);
    else
        opdock_text_add(source, "%s%s", family == ACTIVATE ? activation_cl : "", ops[family]);
    return NULL;
}

static int32_t family_of(const opdock_pointwise *plan) {
    switch (plan->op) {
    case OPDOCK_COPY: return plan->stored[0] == plan->stored[1] ? MOVE : CAST;
    case OPDOCK_LERP: return LERP;
    case OPDOCK_ADD:
    case OPDOCK_MUL: return BINARY;
    case OPDOCK_ACTIVATE: return ACTIVATE;
    default: return COMPARE;
    }
}

/* The type that the kernel computes in: a 32-bit or 64-bit integer or float. */
static opdock_type value_type_of(const opdock_pointwise *plan) {
    const int32_t family = family_of(plan);
    const opdock_type type = family == CAST ? plan->stored[1] : plan->as[1];
    if (family == MOVE)
        return OPDOCK_I32;
    if (family == COMPARE && plan->as[2] == OPDOCK_U64)
        return OPDOCK_U64;
    if (opdock_type_size(type) >= 4)
        return type;
    return opdock_is_half(type) || opdock_is_fp8(type) ? OPDOCK_F32 : OPDOCK_I32;
}

/* Bit t: an operand from `first` on is stored as type t. */
static uint32_t types_among(const opdock_pointwise *plan, int first) {
    uint32_t types = 0;
    for (int i = first; i < plan->operands; i++)
        types |= 1U << plan->stored[i];
    return types;
}

const char *arithmetic_refusal(const struct call *call) {
    const opdock_pointwise *plan = &call->plan;
    const uint32_t types = types_among(plan, 0);
    const opdock_type value = value_type_of(plan);
    const int32_t family = family_of(plan);
    const bool stores_f64 = types >> OPDOCK_F64 & 1;
    if (!has_feature(call->job, OPDOCK_OPENCL_F64) && (stores_f64 || value == OPDOCK_F64))
        return stores_f64 ? NO_F64 : "these dtypes compare in f64, and " NO_F64;
    const bool exact = family == MOVE || (family == COMPARE && value == OPDOCK_F32) ||
                       !(types & (1U << OPDOCK_F32 | 1U << OPDOCK_BF16));
    return exact || has_feature(call->job, OPDOCK_OPENCL_F32_SUBNORMALS) ? NULL : NO_SUBNORMALS;
}

uint32_t broadcast_along(const struct call *call, int32_t axis) {
    uint32_t repeats = 0;
    for (int i = 1; i < call->plan.operands; i++)
        repeats |= (uint32_t)!call->loop.axes[axis].stride[i] << i;
    return repeats;
}

uint32_t scalar_operands(const struct call *call) {
    uint32_t numbers = 0;
    for (int i = 1; i < call->plan.operands; i++)
        numbers |= (uint32_t)!opdock_is_tensor(call->plan.arg[i]) << i;
    return numbers;
}

static int32_t packed_types(const opdock_pointwise *plan) {
    int32_t digits = 0;
    for (int i = 0; i < plan->operands; i++)
        digits |= (int32_t)plan->stored[i] << 4 * i;
    return digits;
}

/* One dtype, or a half beside f32, gets a kernel of its own. */
static bool is_common_mix(const opdock_pointwise *plan) {
    const uint32_t types = types_among(plan, family_of(plan) == COMPARE);
    const uint32_t others = types & ~(1U << OPDOCK_F32);
    return family_of(plan) != MOVE &&
           (!(types & (types - 1)) || others == 1U << OPDOCK_F16 || others == 1U << OPDOCK_BF16);
}

static int32_t types_setting(const opdock_pointwise *plan) {
    if (family_of(plan) == CAST && types_among(plan, 0) & OPDOCK_FP8_TYPES)
        return ANY_WITH_FP8;
    return is_common_mix(plan) ? packed_types(plan) : ANY_TYPES;
}

/* A pack is a vector of the widest operand. A broadcast lerp weight does not count, so an f32
 * weight does not shorten a pack of halves. */
struct variant variant_of(const struct call *call, const struct kernel_def *def, uint32_t repeats) {
    const opdock_pointwise *plan = &call->plan;
    const bool compares = family_of(plan) == COMPARE;
    int32_t sizes = 0;
    int32_t widest = 1;
    for (int i = 0; i < plan->operands; i++) {
        const int32_t size = opdock_type_size(plan->stored[i]);
        sizes |= size << 4 * i;
        widest = size > widest && !(i == WEIGHT && repeats >> i) ? size : widest;
    }
    return (struct variant){
        .def = def,
        .settings = {[SET_FAMILY] = family_of(plan),
                     [SET_OPERANDS] = plan->operands,
                     [SET_SIZES] = sizes,
                     [SET_TYPES] = types_setting(plan),
                     [SET_VALUE] = (int32_t)value_type_of(plan),
                     [SET_REPEATS] = (int32_t)repeats,
                     [SET_PACK] = VECTOR_BYTES / widest,
                     [SET_FUSED] = compares && call->job->flags[FLAG_COMPARE_FUSION],
                     [SET_FAST] = compares && call->job->flags[FLAG_FP16_FAST] &&
                                  plan->stored[1] == plan->stored[2] &&
                                  opdock_is_half(plan->stored[1])}};
}

bool buffers_are_aligned(const struct call *call) {
    uintptr_t starts = 0;
    for (int i = 0; i < call->plan.operands; i++)
        if (buffer_of(call->plan.arg[i]))
            starts |= (uintptr_t)call->plan.arg[i]->first - (uintptr_t)offset_of(call->plan.arg[i]);
    return starts % VECTOR_BYTES == 0;
}

struct pointwise_args common_args(const struct call *call, const opdock_loop *piece) {
    const opdock_pointwise *plan = &call->plan;
    struct pointwise_args common = {
        .numbers = scalar_operands(call),
        .types = (uint32_t)packed_types(plan),
        .relation = plan->op == OPDOCK_ACTIVATE ? (uint32_t)plan->activation : plan->op,
        .ndim = (uint32_t)piece->ndim};
    for (int i = 0; i < plan->operands; i++) {
        common.offset[i] = offset_of(plan->arg[i]) + piece->offset[i];
        common.bits[i] = common.numbers >> i & 1 ? plan->bits[i] : 0;
    }
    return common;
}

struct launch launch_of(const struct call *call, struct variant variant) {
    struct launch launch = {.variant = variant, .buffer_count = OPDOCK_LOOP_OPERANDS, .written = 1};
    for (int i = 0; i < call->plan.operands; i++)
        launch.buffers[i] = buffer_of(call->plan.arg[i]);
    return launch;
}
