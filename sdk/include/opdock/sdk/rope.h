/* The sizes and options of a call of rope or rope_put. */
#ifndef OPDOCK_SDK_ROPE_H
#define OPDOCK_SDK_ROPE_H

#include <opdock/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Pair i of token t turns by (float)positions[t] * frequencies[i], a product in f32. Features from
 * 2 * pairs on are neither turned nor scaled. */
typedef struct opdock_rope_call {
    const opdock_arg *x, *out;     /* [tokens, heads, features]; `out` may be `x` */
    const opdock_arg *positions;   /* i32 or i64, [tokens] */
    const opdock_arg *frequencies; /* f32, [pairs] */
    int64_t tokens, heads, features, pairs;
    bool interleaved; /* pair i is (2i, 2i + 1), and not (i, i + pairs) */
    double scale;
} opdock_rope_call;

opdock_rope_call opdock_rope_of(const opdock_job *job);

typedef struct opdock_rope_put_call {
    opdock_rope_call rope;   /* its `x` is q */
    const opdock_arg *k, *v; /* [tokens, kv_heads, features or v_features], of q's dtype */
    const opdock_arg *k_table, *v_table;   /* the same for each slot, in floats or fp8 */
    const opdock_arg *ids;                 /* i32 or i64, [tokens]; one out of range is skipped */
    const opdock_arg *q_weight, *k_weight; /* floats, [features]; NULL means no norm */
    int64_t kv_heads, v_features, slots;
    double eps, weight_offset;
    double k_scale, v_scale; /* each divides what its table gets */
} opdock_rope_put_call;

opdock_rope_put_call opdock_rope_put_of(const opdock_job *job);

#ifdef __cplusplus
}
#endif
#endif
