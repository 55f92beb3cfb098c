/* The signatures of pack, unpack and quantize. */
#include "common/signature.h"

#define FITTED_INPUT(name, text, tags)                                                             \
    PARAM(OPDOCK_INPUT, name, text, TAKES(TENSOR) | (tags), .traits = OPDOCK_FITTED)

OP(pack, "lays weight * scale + offset out for linear, in the format that routing chooses",
   {
       FITTED_INPUT(weight, "[N,K] or [E,N,K]; floats, fp8, i8 or u8", 0),
       FITTED_INPUT(scale, "[N,K/G], for groups of 16, 32, 64, 128 or K; floats, i8 or u8",
                    TAKES(ABSENT)),
       FITTED_INPUT(offset, "like scale", TAKES(ABSENT)),
       PARAM(OPDOCK_OPTION, bits, "4, 5, 6 or 8, which an integer weight's values fit",
             TAKES(INT) | TAKES(ABSENT), .traits = OPDOCK_KEYWORD),
       FITTED_INPUT(super_scale, "floats, [N,K/256], that multiply an integer scale",
                    TAKES(ABSENT)),
       FITTED_INPUT(super_offset, "likewise for an integer offset", TAKES(ABSENT)),
       OPTION(tokens, INT, 1, "the number of tokens whose speed matters most"),
       PARAM(OPDOCK_OUTPUT, out, "the packed weight", TAKES(PACKED)),
   });
OP(unpack, "the values that a packed weight stands for",
   {
       PARAM(OPDOCK_INPUT, packed, "from pack", TAKES(PACKED)),
       PARAM(OPDOCK_OPTION, dtype, "a floating one; without it, that of out or else f32",
             TAKES(ENUM) | TAKES(ABSENT), .choices = DTYPE_CHOICES),
       OUTPUT(out, "of the weight's shape"),
   });
OP(quantize, "rounds a weight to few bits in groups, for pack",
   {
       INPUT(weight, "f16, bf16 or f32, [..., K]"),
       PARAM(OPDOCK_OPTION, bits, "4, 5, 6 or 8", TAKES(INT) | TAKES(ABSENT)),
       OPTION(group, INT, 128, "16, 32, 64, 128 or K"),
       PARAM(OPDOCK_OPTION, dtype, "f8e4m3 or f8e5m2, in place of bits; without it, that of q",
             TAKES(ENUM) | TAKES(ABSENT), .choices = DTYPE_CHOICES, .traits = OPDOCK_KEYWORD),
       OUTPUT(q, "like weight, in u8 or fp8"),
       OUTPUT(scale, "[..., K/group], of weight's dtype"),
       OUTPUT(offset, "like scale; zeros for fp8"),
   });
