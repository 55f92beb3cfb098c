/* The signature of linear_qkv. */
#include "common/signature.h"

extern const char *const precisions[];

OP(linear_qkv, "linear by three weights that lie apart, as if they were one",
   {
       INPUT(x, "floats, [T,K]"),
       PARAM(OPDOCK_INPUT, q_weight, "[Nq,K]; floats, fp8 or packed",
             TAKES(TENSOR) | TAKES(PACKED)),
       PARAM(OPDOCK_INPUT, k_weight, "likewise, [Nk,K]", TAKES(TENSOR) | TAKES(PACKED)),
       PARAM(OPDOCK_INPUT, v_weight, "likewise, [Nv,K]", TAKES(TENSOR) | TAKES(PACKED)),
       OPTIONAL_INPUT(bias, "floats, [Nq+Nk+Nv]"),
       PARAM(OPDOCK_INPUT, norm_weight, "floats, [K]; with it, x goes through rmsnorm first",
             TAKES(TENSOR) | TAKES(ABSENT), .traits = OPDOCK_KEYWORD),
       REAL_OPTION(eps, 1e-6, "of that norm"),
       REAL_OPTION(weight_offset, 0, "added to norm_weight"),
       CHOICE(precision, precisions, "as in linear"),
       OPTION(constant, BOOL, false, "promises that nothing in flight writes the weights"),
       OUTPUT(out, "[T,Nq+Nk+Nv]"),
   });
