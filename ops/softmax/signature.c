/* The signature of softmax. */
#include "common/signature.h"

OP(softmax, "exp(x) over its sum along an axis; a row of all -inf is 0",
   {
       INPUT(x, "floats"),
       OPTION(axis, INT, -1, "negative counts from the end"),
       OUTPUT_IN_PLACE(out, "like x; may be x", 1 << 0),
   });
