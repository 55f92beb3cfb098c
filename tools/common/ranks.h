/* Starts the ranks that run a case. A collective's ranks are threads, each with a stream and a
 * communicator. Any other op has one rank, which has neither. */
#ifndef OPDOCK_TOOLS_RANKS_H
#define OPDOCK_TOOLS_RANKS_H

#include "common/common.h"

struct rank {
    opdock_device *device;
    opdock_comm *comm;
    void *stream;
};

/* All zeros means that no rank has started. */
struct ranks {
    int32_t count;
    struct rank members[MAX_RANKS];
    char problem[1024]; /* the message of the last ranks_run, if it failed */
};

/* ---- ranks.c ---- */

/* Returns the communicator's index among the op's parameters, or -1 if the op is no collective. */
int comm_position(const opdock_op *op);
/* Starts the ranks that the case needs, or keeps the present ones if they fit and have not failed.
 * Unless --device has an index, the ranks are spread over the devices of the kind. */
enum exit_status ranks_start(struct ranks *ranks, const struct session *session,
                             opdock_device *device, const opdock_case *parsed);
void ranks_stop(struct ranks *ranks);
/* Puts one rank's communicator among the arguments, if the op takes one. */
void ranks_set_comm(const struct ranks *ranks, int32_t rank, const opdock_op *op,
                    opdock_value *args);

/* ---- rank_threads.c ---- */

typedef opdock_status rank_work(void *user, int32_t rank);
/* Runs `work` on all ranks at once. A rank that fails aborts its communicator, so that no other
 * rank waits for it. */
opdock_status ranks_run(struct ranks *ranks, rank_work *work, void *user);

/* Returns the message of the last failure, which may have happened on another rank's thread. */
static inline const char *ranks_error(const struct ranks *ranks) {
    return *ranks->problem ? ranks->problem : opdock_last_error();
}

#endif
