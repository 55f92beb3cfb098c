/* The signature of attention. */
#include "common/signature.h"

CHOICES(corner, "", "top_left", "bottom_right");

OP_WITH(attention, .first_options = "mask kv_len", "softmax(scale * q k' + mask) v, for each head",
        {
            INPUT(q, "floats, [B,H,Lq,D]"),
            INPUT(k, "[B,Hkv,Lk,D], where Hkv divides H"),
            INPUT(v, "[B,Hkv,Lk,Dv]"),
            OPTIONAL_INPUT(mask,
                           "broadcasts to [B,H,Lq,Lk]; bool, where true attends, or floats to add"),
            PARAM(OPDOCK_OPTION, causal, "true or top_left, or bottom_right for decoding",
                  TAKES(BOOL) | TAKES(ENUM) | TAKES(ABSENT), .preset = {.tag = OPDOCK_TAG_BOOL},
                  .choices = corners),
            PARAM(OPDOCK_OPTION, scale, "multiplies the scores; by default 1/sqrt(D)",
                  TAKES(FLOAT) | TAKES(INT) | TAKES(ABSENT)),
            OPTIONAL_INPUT(kv_len, "i32 or i64, [B]; how many keys of each batch entry are valid"),
            OUTPUT(out, "[B,H,Lq,Dv]"),
        });
