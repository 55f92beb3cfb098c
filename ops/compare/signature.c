/* The signatures of the comparisons. */
#include "common/signature.h"

#define COMPARISON(op, sign)                                                                       \
    OP_WITH(op, .shared_as = "compare", "a " sign " b, element by element",                        \
            {                                                                                      \
                INPUT_OR_NUMBER(a, "the left side, a tensor or a number"),                         \
                INPUT_OR_NUMBER(b, "the right side, a tensor or a number"),                        \
                OUTPUT_IN_PLACE(out, "bool, of the broadcast shape", 1 << 0 | 1 << 1),             \
            })

COMPARISON(lt, "<");
COMPARISON(le, "<=");
COMPARISON(gt, ">");
COMPARISON(ge, ">=");
COMPARISON(eq, "==");
COMPARISON(ne, "!=");
