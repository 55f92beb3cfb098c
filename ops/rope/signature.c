/* The signatures of rope and rope_put. */
#include "common/signature.h"

#define POSITIONS INPUT(positions, "i32 or i64, [T]")
#define FREQUENCIES INPUT(frequencies, "f32, [R/2], for the first R features")
#define INTERLEAVED(param_traits)                                                                  \
    PARAM(OPDOCK_OPTION, interleaved, "pairs are (2i, 2i + 1), and not (i, i + R/2)",              \
          TAKES(BOOL) | TAKES(ABSENT), .preset = {.tag = OPDOCK_TAG_BOOL},                         \
          .traits = (param_traits))
#define SCALE REAL_OPTION(scale, 1, "multiplies the features that turn")
#define TABLE(name, text) PARAM(OPDOCK_OUTPUT, name, text, TAKES(TENSOR), .traits = OPDOCK_UPDATED)

OP(rope, "turns each pair of features by its token's position times its frequency",
   {
       INPUT(x, "floats, [T,H,D]"),
       POSITIONS,
       FREQUENCIES,
       INTERLEAVED(OPDOCK_KEYWORD),
       SCALE,
       OUTPUT_IN_PLACE(out, "like x; may be x", 1 << 0),
   });
OP(rope_put, "normalises and turns q and k, and puts k and v into a cache",
   {
       INPUT(q, "floats, [T,H,D]"),
       INPUT(k, "[T,Hkv,D], of q's dtype"),
       INPUT(v, "[T,Hkv,Dv], of q's dtype"),
       POSITIONS,
       FREQUENCIES,
       TABLE(k_table, "[slots,Hkv,D], of floats or fp8"),
       TABLE(v_table, "[slots,Hkv,Dv], of floats or fp8"),
       PARAM(OPDOCK_INPUT, ids, "i32 or i64, [T]: each token's slot, as in put", TAKES(TENSOR),
             .traits = OPDOCK_FITTED),
       PARAM(OPDOCK_INPUT, q_weight, "floats, [D]; with it, each head of q goes through rmsnorm",
             TAKES(TENSOR) | TAKES(ABSENT), .traits = OPDOCK_KEYWORD),
       OPTIONAL_INPUT(k_weight, "likewise for k"),
       REAL_OPTION(eps, 1e-6, "of those norms"),
       REAL_OPTION(weight_offset, 0, "added to their weights"),
       INTERLEAVED(0),
       SCALE,
       REAL_OPTION(k_scale, 1, "divides what k_table gets"),
       REAL_OPTION(v_scale, 1, "divides what v_table gets"),
       OUTPUT_IN_PLACE(out, "the turned q; may be q", 1 << 0),
   });
