/* The signatures of take and put. */
#include "common/signature.h"

#define IDS(text) PARAM(OPDOCK_INPUT, ids, text, TAKES(TENSOR), .traits = OPDOCK_FITTED)

OP(take, "table[ids], with zeros for an id out of range",
   {
       PARAM(OPDOCK_INPUT, table, "[N, ...] of any dtype, or a packed [N,K]",
             TAKES(TENSOR) | TAKES(PACKED)),
       IDS("i32 or i64, of any shape"),
       PARAM(OPDOCK_OPTION, dtype, "without it, that of out, or of table, or f32 if that is packed",
             TAKES(ENUM) | TAKES(ABSENT), .choices = DTYPE_CHOICES, .traits = OPDOCK_KEYWORD),
       OUTPUT(out, "the shape of ids, and then that of a row"),
   });
OP(put, "table[ids] = rows / scale, skipping an id out of range",
   {
       PARAM(OPDOCK_OUTPUT, table, "[N, ...] of any dtype", TAKES(TENSOR),
             .traits = OPDOCK_UPDATED),
       IDS("i32 or i64, of any shape; those in range must differ"),
       INPUT(rows, "the shape of ids, and then that of a row"),
       PARAM(OPDOCK_OPTION, scale, "divides the rows, as for an fp8 cache",
             TAKES(FLOAT) | TAKES(ABSENT), .preset = {.tag = OPDOCK_TAG_FLOAT, .as.f = 1},
             .traits = OPDOCK_KEYWORD),
   });
