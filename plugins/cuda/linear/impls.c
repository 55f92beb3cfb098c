/* linear's implementations, in the order of their default priorities:
 *
 *   cuda/skinny       few tokens
 *   cuda/dense        hands packed floats on as a tensor
 *   cublas/matmul     many tokens, if that plugin is there
 *   composite/steps   what is fused, and quantised weights, for many tokens
 *   cuda/skinny       many tokens in 16 bits, in passes
 *   cuda/general      any bare product */
#include "launch.h"

const opdock_impl *const linear_impls[] = {&skinny_impl, &skinny_qkv_impl, &wide_impl,
                                           &dense_impl,  &general_impl,    NULL};
