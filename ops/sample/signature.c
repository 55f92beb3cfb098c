/* The signature of sample. */
#include "common/signature.h"

/* A number, or a tensor [B]. */
#define PER_ROW(name, text, value, param_traits)                                                   \
    PARAM(OPDOCK_INPUT, name, text, TAKES(TENSOR) | TAKES(FLOAT) | TAKES(INT) | TAKES(ABSENT),     \
          .preset = {.tag = OPDOCK_TAG_FLOAT, .as.f = (value)}, .traits = (param_traits))

OP(sample, "draws an id from each row of logits, after temperature, top-k, top-p and min-p",
   {
       PARAM(OPDOCK_INPUT, logits, "floats, [B,V]", TAKES(TENSOR), .traits = OPDOCK_FITTED),
       INPUT(uniform, "f32, [B]: random numbers from 0 up to 1"),
       PER_ROW(temperature, "a number or floats [B]; 0 gives the first largest logit", 1,
               OPDOCK_KEYWORD),
       PARAM(OPDOCK_INPUT, top_k, "an integer, or i32 or i64 [B]; 0 keeps all",
             TAKES(TENSOR) | TAKES(INT) | TAKES(ABSENT), .preset = {.tag = OPDOCK_TAG_INT}),
       PER_ROW(top_p, "keeps the fewest best whose probabilities reach it", 1, 0),
       PER_ROW(min_p, "keeps those with this share of the best one's probability", 0, 0),
       OUTPUT(out, "i64, [B]"),
   });
