/* The sizes and options of a call of sample. */
#ifndef OPDOCK_SDK_SAMPLE_H
#define OPDOCK_SDK_SAMPLE_H

#include <opdock/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The largest f32 below 1. */
#define OPDOCK_LARGEST_UNIFORM 0.99999994F

/* An option is a tensor [rows] where that is not NULL, and otherwise the number beside it.
 *
 * A number is in range. A kernel rounds a tensor's value to f32 and clamps it, so that NaN becomes
 * 0: `uniform` to 0 to OPDOCK_LARGEST_UNIFORM, a temperature to 0 to FLT_MAX, and top_p and min_p
 * to 0 to 1. A tensor's top_k that is not positive keeps all. */
typedef struct opdock_sample_call {
    const opdock_arg *logits;  /* floats, [rows, length] */
    const opdock_arg *uniform; /* f32, [rows] */
    const opdock_arg *out;     /* i64, [rows] */
    int64_t rows;
    int32_t length;                                   /* from 1 to 2^30 */
    const opdock_arg *temperatures, *top_ps, *min_ps; /* of any floating dtype */
    const opdock_arg *top_ks;                         /* i32 or i64 */
    float temperature, top_p, min_p;
    int32_t top_k; /* from 1 to `length` */
} opdock_sample_call;

opdock_sample_call opdock_sample_of(const opdock_job *job);

#ifdef __cplusplus
}
#endif
#endif
