#include "common/ranks.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* ---- Threads ---- */

struct shift {
    struct team *team;
    rank_work *work;
    void *user;
    pthread_mutex_t lock;
    opdock_status status; /* the first failure */
};

struct worker {
    struct shift *shift;
    int32_t rank;
    pthread_t thread;
};

static void *perform(void *argument) {
    const struct worker *worker = argument;
    struct shift *shift = worker->shift;
    opdock_comm *comm = shift->team->members[worker->rank].comm;
    opdock_status status = shift->work(shift->user, worker->rank);
    if (status == OPDOCK_OK && comm)
        status = opdock_comm_check(comm);
    if (status == OPDOCK_OK)
        return NULL;
    pthread_mutex_lock(&shift->lock);
    if (shift->status == OPDOCK_OK) {
        shift->status = status;
        snprintf(shift->team->problem, sizeof shift->team->problem, "%s", opdock_last_error());
    }
    pthread_mutex_unlock(&shift->lock);
    opdock_comm_abort(comm);
    return NULL;
}

opdock_status team_run(struct team *team, rank_work *work, void *user) {
    struct shift shift = {team, work, user, PTHREAD_MUTEX_INITIALIZER, OPDOCK_OK};
    struct worker workers[MOST_RANKS] = {{.shift = &shift}};
    const int32_t ranks = team->ranks;
    team->problem[0] = '\0';
    for (int32_t rank = 1; rank < ranks; rank++) {
        workers[rank] = (struct worker){.shift = &shift, .rank = rank};
        if (pthread_create(&workers[rank].thread, NULL, perform, &workers[rank]) != 0)
            exit((int)complain(EXIT_FAILED, "cannot start a thread for rank %d", rank));
    }
    perform(workers);
    for (int32_t rank = 1; rank < ranks; rank++)
        pthread_join(workers[rank].thread, NULL);
    return shift.status;
}

/* ---- Communicators ---- */

struct table {
    struct team *team;
    double timeout;
    pthread_barrier_t barrier;
    const void *offers[MOST_RANKS];
};

struct seat {
    struct table *table;
    int32_t rank;
};

static opdock_status all_gather(void *user, const void *mine, size_t bytes, void *all) {
    const struct seat *seat = user;
    struct table *table = seat->table;
    table->offers[seat->rank] = mine;
    pthread_barrier_wait(&table->barrier);
    for (int32_t rank = 0; rank < table->team->ranks; rank++)
        memcpy((char *)all + (size_t)rank * bytes, table->offers[rank], bytes);
    pthread_barrier_wait(&table->barrier);
    return OPDOCK_OK;
}

static opdock_status join(void *user, int32_t rank) {
    struct seat seat = {user, rank};
    struct member *member = &seat.table->team->members[rank];
    const opdock_comm_options options = {.size = sizeof options,
                                         .rank = rank,
                                         .ranks = seat.table->team->ranks,
                                         .open_all = true,
                                         .all_gather = all_gather,
                                         .user = &seat,
                                         .timeout = seat.table->timeout};
    const opdock_status status = opdock_comm_create(member->device, &options, &member->comm);
    return status == OPDOCK_OK ? opdock_stream_create(member->device, &member->stream) : status;
}

static enum exit_status deal_devices(struct team *team, const struct session *session) {
    const opdock_device_info *first = opdock_device_describe(team->members->device);
    const bool spread = first->place.id == 0 && !session->device_has_index;
    int32_t devices = 1;
    for (; spread && devices < team->ranks; devices++) {
        char name[96];
        snprintf(name, sizeof name, "%s:%d", first->kind, devices);
        const opdock_status status =
            opdock_device_open(session->context, name, &team->members[devices].device);
        if (status == OPDOCK_ERROR_NOT_FOUND)
            break;
        if (status != OPDOCK_OK)
            return report(status);
    }
    for (int32_t rank = devices; rank < team->ranks; rank++)
        team->members[rank].device = team->members[rank % devices].device;
    return EXIT_DONE;
}

int comm_position(const opdock_op *op) {
    const opdock_op_info *info = opdock_op_describe(op);
    for (uint32_t i = 0; i < info->param_count; i++)
        if (info->params[i]->takes & OPDOCK_TAKES(OPDOCK_TAG_COMM))
            return (int)i;
    return -1;
}

enum exit_status team_form(struct team *team, const struct session *session, opdock_device *device,
                           const opdock_case *parsed) {
    const int position = comm_position(parsed->op);
    const int64_t ranks = position < 0 ? 1
                          : parsed->args[position].tag == OPDOCK_TAG_INT
                              ? parsed->args[position].as.i
                              : session->ranks;
    if (ranks > MOST_RANKS)
        return complain(EXIT_USAGE, "the command starts at most %d ranks", MOST_RANKS);
    const struct member *first = team->members;
    if (position >= 0 && team->ranks == ranks && first->device == device && first->comm &&
        opdock_comm_check(first->comm) == OPDOCK_OK)
        return EXIT_DONE;
    team_disband(team);
    team->ranks = (int32_t)ranks;
    team->members->device = device;
    enum exit_status status = deal_devices(team, session);
    if (position < 0 || status != EXIT_DONE)
        return status;
    struct table table = {.team = team, .timeout = session->timeout};
    pthread_barrier_init(&table.barrier, NULL, (unsigned)ranks);
    if (team_run(team, join, &table) != OPDOCK_OK)
        status = complain(EXIT_FAILED, "%s", team->problem);
    pthread_barrier_destroy(&table.barrier);
    return status;
}

void team_disband(struct team *team) {
    for (struct member *member = team->members; member < team->members + team->ranks; member++) {
        opdock_comm_destroy(member->comm);
        if (member->stream)
            opdock_stream_destroy(member->device, member->stream);
    }
    *team = (struct team){0};
}

void team_enter(const struct team *team, int32_t rank, const opdock_op *op, opdock_value *args) {
    const int position = comm_position(op);
    if (position >= 0)
        args[position] = opdock_comm_value(team->members[rank].comm);
}
