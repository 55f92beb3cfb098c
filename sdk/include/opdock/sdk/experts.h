/* The sizes and options of a call of moe. */
#ifndef OPDOCK_SDK_EXPERTS_H
#define OPDOCK_SDK_EXPERTS_H

#include <opdock/sdk/linear.h>

#ifdef __cplusplus
extern "C" {
#endif

/* opdock_weight_of describes each stack, which is a tensor or is packed. */
typedef struct opdock_moe_call {
    const opdock_arg *x, *out; /* [tokens, hidden] */
    const opdock_arg *weights; /* of any floating dtype, [tokens, slots] */
    const opdock_arg *ids;     /* i32 or i64, [tokens, slots]; they may repeat or be out of range */
    const opdock_arg *gate_up; /* [experts, 2 * inner, hidden], or with `up` half as many rows */
    const opdock_arg *up;      /* [experts, inner, hidden], or NULL */
    const opdock_arg *down;    /* [experts, hidden, inner] */
    int64_t tokens, slots, experts, hidden, inner;
    opdock_activation activation;
    opdock_precision precision;
} opdock_moe_call;

opdock_moe_call opdock_moe_of(const opdock_job *job);

#ifdef __cplusplus
}
#endif
#endif
