/* The ranks that run a case. A collective's are threads, each with a stream and a communicator; any
 * other op has one rank, which has neither. */
#ifndef OPDOCK_TOOLS_TEAM_H
#define OPDOCK_TOOLS_TEAM_H

#include "common/common.h"

struct member {
    opdock_device *device;
    opdock_comm *comm;
    void *stream;
};

/* Starts as all zeros. */
struct team {
    int32_t ranks;
    struct member members[MOST_RANKS];
    char problem[1024]; /* of the last run, if it failed */
};

/* Of the communicator among the op's parameters; -1 if it is no collective. */
int comm_position(const opdock_op *op);

/* Makes the team fit the case, and keeps it if it does already. Unless --device has an index, the
 * ranks are dealt out over the devices of the kind. */
enum exit_status team_form(struct team *team, const struct session *session, opdock_device *device,
                           const opdock_case *parsed);
void team_disband(struct team *team);
/* Puts the rank's communicator among the arguments, if the op takes one. */
void team_enter(const struct team *team, int32_t rank, const opdock_op *op, opdock_value *args);

/* The message of a failure, which may have been another thread's. */
static inline const char *team_problem(const struct team *team) {
    return *team->problem ? team->problem : opdock_last_error();
}

typedef opdock_status rank_work(void *user, int32_t rank);
/* Runs it on every rank at once. A rank that fails aborts, so that no other waits for it. */
opdock_status team_run(struct team *team, rank_work *work, void *user);

#endif
