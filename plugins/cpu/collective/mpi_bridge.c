/* The MPI calls of the mpi transport: see mpi_bridge.h. */
#include "mpi_bridge.h"

#include <mpi.h>
#include <stdlib.h>

struct bridge_comm {
    const opdock_host *host;
    MPI_Comm comm;
    MPI_Request request;
    uint64_t notified; /* the buffer of notify's sends, which may still be reading it */
};

enum { WORD_TAG = 1 };

static opdock_status status_of(const opdock_host *host, int error) {
    char text[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    if (error == MPI_SUCCESS)
        return OPDOCK_OK;
    MPI_Error_string(error, text, &length);
    return host->fail(OPDOCK_ERROR_COMM, "MPI: %s", text);
}

static bool is_running(void) {
    int started = 0;
    int ended = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    return started && !ended;
}

/* Gathers each rank's rank in MPI_COMM_WORLD. */
static opdock_status gather_world_ranks(const opdock_job *job, const opdock_setup *setup,
                                        int *world_ranks) {
    int own = 0;
    int size = 0;
    if (!is_running())
        return job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "the host has not initialised MPI");
    MPI_Comm_rank(MPI_COMM_WORLD, &own);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    opdock_status status = setup->all_gather(setup, &own, sizeof own, world_ranks);
    for (int32_t rank = 0; rank < job->group->ranks && status == OPDOCK_OK; rank++)
        if (world_ranks[rank] >= size || (world_ranks[rank] == own && rank != job->group->rank))
            status = job->host->fail(OPDOCK_ERROR_UNSUPPORTED,
                                     "the ranks are not distinct processes of one MPI job");
    return status == OPDOCK_OK ? setup->all_gather(setup, NULL, 0, NULL) : status;
}

static int create(MPI_Comm *comm, int ranks, const int *world_ranks) {
    enum { TAG = 0x0d0c };
    MPI_Group world = MPI_GROUP_NULL;
    MPI_Group group = MPI_GROUP_NULL;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, ranks, world_ranks, &group);
    const int error = MPI_Comm_create_group(MPI_COMM_WORLD, group, TAG, comm);
    MPI_Group_free(&group);
    MPI_Group_free(&world);
    return error == MPI_SUCCESS ? MPI_Comm_set_errhandler(*comm, MPI_ERRORS_RETURN) : error;
}

static opdock_status open_comm(const opdock_job *job, const opdock_setup *setup,
                               struct bridge_comm **comm) {
    struct bridge_comm *made = malloc(sizeof *made);
    int *world_ranks = calloc((size_t)job->group->ranks, sizeof *world_ranks);
    opdock_status status = OPDOCK_ERROR_MEMORY;
    if (made && world_ranks) {
        *made = (struct bridge_comm){job->host, MPI_COMM_NULL, MPI_REQUEST_NULL, 0};
        status = gather_world_ranks(job, setup, world_ranks);
    } else {
        job->host->fail(status, "out of memory");
    }
    if (status == OPDOCK_OK)
        status = status_of(job->host, create(&made->comm, job->group->ranks, world_ranks));
    free(world_ranks);
    if (status == OPDOCK_OK)
        *comm = made;
    else
        free(made);
    return status;
}

static void notify(struct bridge_comm *comm, uint64_t word) {
    int own = 0;
    int ranks = 0;
    if (!is_running())
        return;
    comm->notified = word;
    MPI_Comm_rank(comm->comm, &own);
    MPI_Comm_size(comm->comm, &ranks);
    for (int rank = 0; rank < ranks; rank++) {
        MPI_Request request = MPI_REQUEST_NULL;
        if (rank != own && MPI_Isend(&comm->notified, 1, MPI_UINT64_T, rank, WORD_TAG, comm->comm,
                                     &request) == MPI_SUCCESS)
            MPI_Request_free(&request);
    }
}

static uint64_t poll_notification(struct bridge_comm *comm) {
    MPI_Message message = MPI_MESSAGE_NULL;
    uint64_t word = 0;
    int found = 0;
    MPI_Improbe(MPI_ANY_SOURCE, WORD_TAG, comm->comm, &found, &message, MPI_STATUS_IGNORE);
    if (found)
        MPI_Mrecv(&word, 1, MPI_UINT64_T, &message, MPI_STATUS_IGNORE);
    return word;
}

/* MPI cannot cancel a collective, and a notification may still be unsent. In either case the
 * communicator is not freed. */
static bool close_comm(struct bridge_comm *comm) {
    const bool idle = comm->request == MPI_REQUEST_NULL;
    if (comm->notified)
        return idle;
    if (idle && is_running() && !poll_notification(comm))
        MPI_Comm_free(&comm->comm);
    free(comm);
    return idle;
}

static opdock_status gather(struct bridge_comm *comm, uint64_t *words) {
    if (!is_running())
        return comm->host->fail(OPDOCK_ERROR_COMM, "the host has finalised MPI");
    return status_of(comm->host, MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, words, 1,
                                                MPI_UINT64_T, comm->comm, &comm->request));
}

static opdock_status sum(struct bridge_comm *comm, opdock_type type, void *elements, int count) {
    MPI_Datatype mpi_type = type == OPDOCK_F32            ? MPI_FLOAT
                            : type == OPDOCK_F64          ? MPI_DOUBLE
                            : opdock_type_size(type) == 4 ? MPI_UINT32_T
                                                          : MPI_UINT64_T;
    return status_of(comm->host, MPI_Iallreduce(MPI_IN_PLACE, elements, count, mpi_type, MPI_SUM,
                                                comm->comm, &comm->request));
}

static opdock_status test(struct bridge_comm *comm, bool *done) {
    int flag = 0;
    const int error = MPI_Test(&comm->request, &flag, MPI_STATUS_IGNORE);
    *done = flag;
    return status_of(comm->host, error);
}

const struct bridge *opdock_mpi_bridge(void) {
    static const struct bridge bridge = {open_comm, close_comm, gather,           sum,
                                         test,      notify,     poll_notification};
    return &bridge;
}
