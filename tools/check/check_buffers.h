/* Holds what checking a case needs: its inputs, the reference's outputs and buffers on a device. */
#ifndef OPDOCK_TOOLS_CHECK_BUFFERS_H
#define OPDOCK_TOOLS_CHECK_BUFFERS_H

#include "common/packer.h"
#include "common/ranks.h"

#include <pthread.h>

enum { GUARD_BYTES = 256 }; /* before and after every buffer, to catch stray writes */

/* The case's arguments, pointing at one set of buffers. */
struct call_args {
    opdock_value args[OPDOCK_MAX_PARAMS];
    opdock_tensor tensors[OPDOCK_MAX_PARAMS];
};

/* One rank's buffers. The functions below take an array with an element for each rank. */
struct check_buffers {
    const opdock_case *parsed;
    opdock_device *device;
    char *before[OPDOCK_MAX_PARAMS];   /* a host copy of each buffer before a run */
    char *after[OPDOCK_MAX_PARAMS];    /* a host copy of each buffer after the run */
    char *expected[OPDOCK_MAX_PARAMS]; /* the reference's outputs */
    void *on_device[OPDOCK_MAX_PARAMS];
    size_t guarded_bytes[OPDOCK_MAX_PARAMS]; /* of each of those buffers */
    struct packer *packers[OPDOCK_MAX_PARAMS];
    opdock_packed packed[OPDOCK_MAX_PARAMS]; /* on the device, in the last run's format */
    struct call_args reference; /* the inputs and the reference's outputs, on the host */
    struct call_args tested;    /* the buffers on the device */
    struct call_args result;    /* the inputs and the last run's outputs, on the host */

    /* Only rank 0's element has these. */
    int32_t rank_count;
    uint64_t output_hash;   /* of the last run */
    uint64_t verified_hash; /* of the last run whose outputs were right */
    bool out_of_memory;
    char problem[1024];
};

/* The arguments of all ranks in a row, as opdock_reference and opdock_verify take them. */
struct rank_args {
    opdock_value args[MAX_RANKS * OPDOCK_MAX_PARAMS];
    uint32_t count;
};

/* ---- check_buffers.c ---- */

/* Allocates the buffers, fills the inputs from the case's text and the seed, and runs the
 * reference. On failure, the result's `problem` is not empty. `parsed` must outlast the result. */
struct check_buffers *check_buffers_create(const struct ranks *ranks, const opdock_case *parsed,
                                           const char *case_text, uint64_t seed);
/* Updates the communicators among the arguments, after the ranks have been restarted. */
void check_buffers_set_comms(struct check_buffers *buffers, const struct ranks *ranks);
/* Returns OPDOCK_ERROR_UNSUPPORTED if the scope's implementation declines the case. */
opdock_status check_buffers_query(const struct check_buffers *buffers, const opdock_scope *scope,
                                  opdock_plan *plan);
/* Packs one rank's packed inputs for the scope's implementation, unless they have its format
 * already. `*overran` is the position of one whose guards that changed, or else stays as it is. */
opdock_status check_buffers_pack(struct check_buffers *own, const opdock_scope *scope,
                                 int *overran);
/* Stores a message in `problem`, and returns it. */
const char *check_buffers_fail(struct check_buffers *buffers, opdock_status status,
                               const char *format, ...) __attribute__((format(printf, 3, 4)));
void check_buffers_destroy(struct check_buffers *buffers);
void rank_args_append(struct rank_args *all, const struct call_args *call,
                      const opdock_case *parsed);

/* ---- verify.c ---- */

/* How to run a case. Only `scope` is required. */
struct run_settings {
    const opdock_scope *scope;
    /* If this is not 0, the call gets a workspace full of `scratch_byte`, with a guard after it. */
    size_t scratch_bytes;
    int scratch_byte;
    /* If this is set, the run waits here for a second thread and then repeats the call. */
    pthread_barrier_t *start;
    bool flush_to_zero; /* the mode of the calling threads */
};

/* Runs the case, and verifies that the outputs are right and that no other byte changed. Returns
 * NULL, or a message that starts with the broken rule, such as "rule 13: ". */
const char *run_and_verify(struct check_buffers *buffers, struct ranks *ranks,
                           struct run_settings settings);

#endif
