/* The signature of linear. */
#include "common/signature.h"

extern const char *const activations[];
CHOICES(precision, "PRECISION_", "full", "half", "int8");

OP(linear, "x weight' + bias, with a norm before it and an activation, a gate and a residual after",
   {
       INPUT(x, "floats, [..., K]"),
       PARAM(OPDOCK_INPUT, weight, "[N,K], or with ids [E,N,K]; floats, fp8 or packed",
             TAKES(TENSOR) | TAKES(PACKED)),
       OPTIONAL_INPUT(bias, "floats, [N], or with ids [E,N]"),
       PARAM(OPDOCK_OPTION, activation, "as in activate", TAKES(ENUM) | TAKES(ABSENT),
             .preset = {.tag = OPDOCK_TAG_ENUM}, .choices = activations, .traits = OPDOCK_KEYWORD),
       OPTION(gated, BOOL, false, "activates the first half of the result, times the second"),
       PARAM(OPDOCK_INPUT, up, "like weight; its product multiplies the activation",
             TAKES(TENSOR) | TAKES(PACKED) | TAKES(ABSENT)),
       OPTIONAL_INPUT(residual, "like out; it is added last"),
       OPTIONAL_INPUT(norm_weight, "floats, [K]; with it, x goes through rmsnorm first"),
       REAL_OPTION(eps, 1e-6, "of that norm"),
       REAL_OPTION(weight_offset, 0, "added to norm_weight"),
       PARAM(OPDOCK_INPUT, ids, "i32 or i64, [T,k]: the matrices for x, which is [T,K] or [T,k,K]",
             TAKES(TENSOR) | TAKES(ABSENT), .traits = OPDOCK_FITTED),
       CHOICE(precision, precisions, "full, or half or int8 to let the factors be rounded"),
       OPTION(constant, BOOL, false, "promises that nothing in flight writes the weights"),
       OUTPUT_IN_PLACE(out, "[..., N] or [T,k,N], with N/2 if gated; may be residual", 1 << 6),
   });
