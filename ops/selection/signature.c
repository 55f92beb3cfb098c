/* The signatures of topk, partition, argpartition, sort and argsort. */
#include "common/signature.h"

CHOICES(index_dtype, "INDEX_", "i64", "i32");

#define X INPUT(x, "of any dtype")
#define KTH REQUIRED(kth, INT, "the place to get right; from the end if negative")
#define AXIS OPTION(axis, INT, -1, "along which to select; from the end if negative")
#define DESCENDING OPTION(descending, BOOL, false, "largest first; equals still keep their order")
#define INDEX_DTYPE CHOICE(index_dtype, index_dtypes, "i64 or i32")
#define VALUES OUTPUT(out, "of the shape and dtype of x")
#define INDICES OUTPUT(out, "indices along the axis, of the shape of x")
#define SELECTION(op, ...) OP_WITH(op, .options_as = "select", __VA_ARGS__)

SELECTION(topk, "the first k of the stable sort, and their indices",
          {
              X,
              REQUIRED(k, INT, "how many to keep"),
              AXIS,
              OPTION(largest, BOOL, true, "keep the largest, or else the smallest"),
              OPTION(sorted, BOOL, true, "best first, or else in any order"),
              INDEX_DTYPE,
              OUTPUT(values, "like x, with k along the axis"),
              OUTPUT(indices, "where along the axis each value is"),
          });
SELECTION(partition,
          "the kth element in its sorted place, with none greater before it and none less after",
          {
              X,
              KTH,
              AXIS,
              VALUES,
          });
SELECTION(argpartition, "the indices that partition x",
          {
              X,
              KTH,
              AXIS,
              INDEX_DTYPE,
              INDICES,
          });
SELECTION(sort, "a stable sort, in which NaN is the greatest",
          {
              X,
              AXIS,
              DESCENDING,
              VALUES,
          });
SELECTION(argsort, "the indices that sort x, stably",
          {
              X,
              AXIS,
              DESCENDING,
              INDEX_DTYPE,
              INDICES,
          });
