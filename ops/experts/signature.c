/* The signature of moe. */
#include "common/signature.h"

extern const char *const activations[];
extern const char *const precisions[];

#define STACK(name, text, ...)                                                                     \
    PARAM(OPDOCK_INPUT, name, text, TAKES(TENSOR) | TAKES(PACKED) | __VA_ARGS__)

enum { SILU = 2 }; /* its place among the activations */

OP(moe, "for each token, the weighted sum of its experts' gated MLPs",
   {
       INPUT(x, "floats, [T,H]"),
       INPUT(weights, "floats, [T,k], as from moe_route"),
       PARAM(OPDOCK_INPUT, ids, "i32 or i64, [T,k]; one out of range adds nothing", TAKES(TENSOR),
             .traits = OPDOCK_FITTED),
       STACK(gate_up, "[E,2I,H], the gate's rows first; floats, fp8 or packed", 0),
       STACK(down, "[E,H,I]", 0),
       PARAM(OPDOCK_OPTION, activation, "of the gate, as in activate", TAKES(ENUM) | TAKES(ABSENT),
             .preset = {.tag = OPDOCK_TAG_ENUM, .as.i = SILU}, .choices = activations,
             .traits = OPDOCK_KEYWORD),
       STACK(up, "[E,I,H]; with it, gate_up holds the gates alone", TAKES(ABSENT)),
       CHOICE(precision, precisions, "as in linear"),
       OUTPUT(out, "like x"),
   });
