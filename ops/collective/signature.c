/* The signatures of all_reduce, all_reduce_rmsnorm and qk_norm. */
#include "common/signature.h"

#define COMM PARAM(OPDOCK_INPUT, comm, "the ranks", TAKES(COMM))
#define EPS REQUIRED(eps, FLOAT, "added to the mean square")

OP(all_reduce, "the sum of x over the ranks",
   {
       COMM,
       INPUT(x, "this rank's term"),
       OUTPUT_IN_PLACE(out, "may be x", 1 << 1),
   });
OP(all_reduce_rmsnorm, "r = all_reduce(x) + residual, and its RMSNorm along the last axis",
   {
       COMM,
       INPUT(x, "this rank's term, [..., width]"),
       INPUT(residual, "like x"),
       INPUT(weight, "[width], of x's dtype or f32"),
       EPS,
       OUTPUT_IN_PLACE(out, "r, normalised and weighted; may be x", 1 << 1),
       OUTPUT_IN_PLACE(r, "the sum plus residual; may be residual", 1 << 2),
   });
OP(qk_norm, "RMSNorm of the rows of q and k, whose columns are split evenly over the ranks",
   {
       COMM,
       INPUT(q, "this rank's columns, [tokens, width]"),
       INPUT(k, "the same, of any width"),
       INPUT(q_weight, "for this rank's columns, of q's dtype or f32"),
       INPUT(k_weight, "likewise"),
       EPS,
       OUTPUT_IN_PLACE(q_out, "may be q", 1 << 1),
       OUTPUT_IN_PLACE(k_out, "may be k", 1 << 2),
   });
