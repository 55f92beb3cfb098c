/* What transports need: why a communicator failed, whether its ranks share a node, and a tensor's
 * elements in row-major order, which is the same on all ranks. */
#ifndef OPDOCK_SDK_COLLECTIVE_H
#define OPDOCK_SDK_COLLECTIVE_H

#include <opdock/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Faults: an error in one word, which ranks and kernels can pass on. 0 is none. ---- */

enum { OPDOCK_LATE = 1, OPDOCK_GONE, OPDOCK_DIFFERENT, OPDOCK_ABORTED };
enum { OPDOCK_SOME_RANK = 0xffffff };

/* `culprit` is the rank at fault, or OPDOCK_SOME_RANK. `witness` is the rank that noticed. */
#define OPDOCK_FAULT(cause, culprit, witness)                                                      \
    ((uint64_t)(cause) | (uint64_t)(culprit) << 8 | (uint64_t)(witness) << 32)

/* Returns OPDOCK_OK for 0, and otherwise fails with a message that describes the fault. */
opdock_status opdock_fault_status(const opdock_host *host, uint64_t fault);

/* Hashes words into a call's signature, which ranks compare to check that they make the same
 * call. */
static inline uint64_t opdock_sign(uint64_t signature, const int64_t *words, size_t count) {
    for (size_t i = 0; i < count; i++) {
        signature = (signature ^ (uint64_t)words[i]) * 0x9e3779b97f4a7c15U;
        signature ^= signature >> 29;
    }
    return signature;
}

/* Adds a tensor's dtype and shape, but not its strides, in which ranks may differ. */
static inline uint64_t opdock_sign_tensor(uint64_t signature, const opdock_arg *tensor) {
    const int64_t kind = (int64_t)tensor->type << 8 | tensor->ndim;
    return opdock_sign(opdock_sign(signature, &kind, 1), tensor->shape, (size_t)tensor->ndim);
}

/* Adds all of a call's arguments that ranks must agree on: each tensor, and each option's value. */
uint64_t opdock_sign_args(uint64_t signature, const opdock_job *job);

/* ---- Set-up ---- */

enum { OPDOCK_NODE_RANKS = 8 };

/* Fails unless there are at most OPDOCK_NODE_RANKS ranks, all under one running Linux kernel. It
 * makes one all-gather. */
opdock_status opdock_demand_one_node(const opdock_job *job, const opdock_setup *setup);

/* ---- Elements in row-major order ---- */

typedef struct opdock_run {
    int64_t length, stride; /* the stride is in bytes */
} opdock_run;

/* Writes the tensor's axes, innermost first and fused where they can be. Returns how many: at least
 * one, and at most OPDOCK_MAX_RANK. */
int32_t opdock_runs_of(const opdock_arg *tensor, opdock_run *runs);

#ifdef __cplusplus
}
#endif
#endif
