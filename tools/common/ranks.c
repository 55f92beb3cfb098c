/* Gives each rank its device, communicator and stream. */
#include "common/ranks.h"

#include <pthread.h>
#include <string.h>

/* What the threads share to exchange data while they create their communicators. */
struct bootstrap {
    struct ranks *ranks;
    double timeout;
    pthread_barrier_t barrier;
    const void *contributions[MAX_RANKS];
};

struct bootstrap_rank {
    struct bootstrap *bootstrap;
    int32_t rank;
};

static opdock_status all_gather(void *user, const void *mine, size_t bytes, void *all) {
    const struct bootstrap_rank *own = user;
    struct bootstrap *bootstrap = own->bootstrap;
    bootstrap->contributions[own->rank] = mine;
    pthread_barrier_wait(&bootstrap->barrier);
    for (int32_t rank = 0; rank < bootstrap->ranks->count; rank++)
        memcpy((char *)all + (size_t)rank * bytes, bootstrap->contributions[rank], bytes);
    pthread_barrier_wait(&bootstrap->barrier);
    return OPDOCK_OK;
}

static opdock_status create_comm(void *user, int32_t rank) {
    struct bootstrap_rank own = {user, rank};
    struct rank *member = &own.bootstrap->ranks->members[rank];
    const opdock_comm_options options = {.size = sizeof options,
                                         .rank = rank,
                                         .ranks = own.bootstrap->ranks->count,
                                         .open_all = true,
                                         .all_gather = all_gather,
                                         .user = &own,
                                         .timeout = own.bootstrap->timeout};
    const opdock_status status = opdock_comm_create(member->device, &options, &member->comm);
    return status == OPDOCK_OK ? opdock_stream_create(member->device, &member->stream) : status;
}

static enum exit_status assign_devices(struct ranks *ranks, const struct session *session) {
    const opdock_device_info *first = opdock_device_describe(ranks->members->device);
    const bool spread = first->place.id == 0 && !session->device_has_index;
    int32_t devices = 1;
    for (; spread && devices < ranks->count; devices++) {
        char name[96];
        snprintf(name, sizeof name, "%s:%d", first->kind, devices);
        const opdock_status status =
            opdock_device_open(session->context, name, &ranks->members[devices].device);
        if (status == OPDOCK_ERROR_NOT_FOUND)
            break;
        if (status != OPDOCK_OK)
            return report_status(status);
    }
    for (int32_t rank = devices; rank < ranks->count; rank++)
        ranks->members[rank].device = ranks->members[rank % devices].device;
    return EXIT_DONE;
}

int comm_position(const opdock_op *op) {
    const opdock_op_info *info = opdock_op_describe(op);
    for (uint32_t i = 0; i < info->param_count; i++)
        if (info->params[i]->takes & OPDOCK_TAKES(OPDOCK_TAG_COMM))
            return (int)i;
    return -1;
}

enum exit_status ranks_start(struct ranks *ranks, const struct session *session,
                             opdock_device *device, const opdock_case *parsed) {
    const int position = comm_position(parsed->op);
    const int64_t count = position < 0 ? 1
                          : parsed->args[position].tag == OPDOCK_TAG_INT
                              ? parsed->args[position].as.i
                              : session->ranks;
    if (count > MAX_RANKS)
        return print_error(EXIT_USAGE, "the command starts at most %d ranks", MAX_RANKS);
    const struct rank *first = ranks->members;
    if (position >= 0 && ranks->count == count && first->device == device && first->comm &&
        opdock_comm_check(first->comm) == OPDOCK_OK)
        return EXIT_DONE;
    ranks_stop(ranks);
    ranks->count = (int32_t)count;
    ranks->members->device = device;
    enum exit_status status = assign_devices(ranks, session);
    if (position < 0 || status != EXIT_DONE)
        return status;
    struct bootstrap bootstrap = {.ranks = ranks, .timeout = session->timeout};
    pthread_barrier_init(&bootstrap.barrier, NULL, (unsigned)count);
    if (ranks_run(ranks, create_comm, &bootstrap) != OPDOCK_OK)
        status = print_error(EXIT_FAILED, "%s", ranks->problem);
    pthread_barrier_destroy(&bootstrap.barrier);
    return status;
}

void ranks_stop(struct ranks *ranks) {
    for (struct rank *member = ranks->members; member < ranks->members + ranks->count; member++) {
        opdock_comm_destroy(member->comm);
        if (member->stream)
            opdock_stream_destroy(member->device, member->stream);
    }
    *ranks = (struct ranks){0};
}

void ranks_set_comm(const struct ranks *ranks, int32_t rank, const opdock_op *op,
                    opdock_value *args) {
    const int position = comm_position(op);
    if (position >= 0)
        args[position] = opdock_comm_value(ranks->members[rank].comm);
}
