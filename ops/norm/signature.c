/* The signature of rmsnorm. */
#include "common/signature.h"

OP(rmsnorm, "x * weight / sqrt(mean(x²) + eps), along the last axis",
   {
       INPUT(x, "floats, [..., width]"),
       OPTIONAL_INPUT(weight, "floats, [width]"),
       REAL_OPTION(eps, 1e-6, "added to the mean square"),
       PARAM(OPDOCK_OPTION, weight_offset, "added to the weight", TAKES(FLOAT) | TAKES(ABSENT),
             .preset = {.tag = OPDOCK_TAG_FLOAT}, .traits = OPDOCK_KEYWORD),
       OUTPUT_IN_PLACE(out, "like x; may be x", 1 << 0),
   });
