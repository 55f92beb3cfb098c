/* The signatures of rmsnorm, add_rmsnorm and layernorm. */
#include "common/signature.h"

#define X INPUT(x, "floats, [..., width]")
#define WEIGHT OPTIONAL_INPUT(weight, "floats, [width]")
#define EPS REAL_OPTION(eps, 1e-6, "added to the mean square")
#define WEIGHT_OFFSET                                                                              \
    PARAM(OPDOCK_OPTION, weight_offset, "added to the weight", TAKES(FLOAT) | TAKES(ABSENT),       \
          .preset = {.tag = OPDOCK_TAG_FLOAT}, .traits = OPDOCK_KEYWORD)
#define OUT OUTPUT_IN_PLACE(out, "like x; may be x", 1 << 0)

OP(rmsnorm, "x * weight / sqrt(mean(x²) + eps), along the last axis",
   {X, WEIGHT, EPS, WEIGHT_OFFSET, OUT});
OP(add_rmsnorm, "r = x + residual, and its RMSNorm along the last axis",
   {
       X,
       INPUT(residual, "like x"),
       WEIGHT,
       EPS,
       WEIGHT_OFFSET,
       OUT,
       OUTPUT_IN_PLACE(r, "the sum; may be residual", 1 << 1),
   });
OP(layernorm, "(x - mean) * weight / sqrt(variance + eps) + bias, along the last axis",
   {
       X,
       WEIGHT,
       OPTIONAL_INPUT(bias, "floats, [width]"),
       REAL_OPTION(eps, 1e-5, "added to the variance"),
       OUT,
   });
