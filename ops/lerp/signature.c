/* The signature of lerp. */
#include "common/signature.h"

OP(lerp, "start + weight * (end - start), exact at both ends",
   {
       INPUT(start, "the result at weight 0"),
       INPUT(end, "the result at weight 1"),
       INPUT_OR_NUMBER(weight, "a tensor or a number"),
       OUTPUT_IN_PLACE(out, "of the promoted dtype of start and end; may be an input",
                       1 << 0 | 1 << 1 | 1 << 2),
   });
