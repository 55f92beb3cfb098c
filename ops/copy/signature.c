/* The signature of copy. */
#include "common/signature.h"

OP(copy, "writes one view into another: transposes, permutes and casts",
   {
       INPUT(src, "any view; it broadcasts to out"),
       OUTPUT_IN_PLACE(out, "any view, of any dtype", 1 << 0),
       PARAM(OPDOCK_OPTION, dtype, "of the result; without it, that of out or else of src",
             TAKES(ENUM) | TAKES(ABSENT), .choices = DTYPE_CHOICES),
   });
