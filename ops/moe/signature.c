/* The signature of moe_route. */
#include "common/signature.h"

CHOICES(scoring, "", "softmax", "sigmoid");

OP(moe_route, "each token's k best experts, and their weights",
   {
       INPUT(logits, "floats, [tokens, experts]"),
       REQUIRED(k, INT, "experts for each token"),
       CHOICE(scoring, scorings, "softmax or sigmoid"),
       OPTIONAL_INPUT(bias, "floats, [experts]; added to the scores to rank them"),
       OPTION(groups, INT, 1, "how many groups of adjacent experts there are"),
       OPTION(top_groups, INT, 1, "how many of them are eligible"),
       OPTION(renormalize, BOOL, true, "divide the weights by their sum"),
       PARAM(OPDOCK_OPTION, scale, "multiplies the weights last",
             TAKES(FLOAT) | TAKES(INT) | TAKES(ABSENT), .preset = {OPDOCK_TAG_FLOAT, 0, {.f = 1}}),
       OUTPUT(weights, "f32, [tokens, k]"),
       OUTPUT(ids, "i32, [tokens, k], best first"),
   });
