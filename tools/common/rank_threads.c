/* Runs a function on all ranks at once: rank 0 on the calling thread, the others on new ones. */
#include "common/ranks.h"

#include <pthread.h>
#include <stdlib.h>

struct job {
    struct ranks *ranks;
    rank_work *work;
    void *user;
    pthread_mutex_t lock;
    opdock_status status; /* the first failure */
};

struct worker {
    struct job *job;
    int32_t rank;
    pthread_t thread;
};

static void *run_worker(void *argument) {
    const struct worker *worker = argument;
    struct job *job = worker->job;
    opdock_comm *comm = job->ranks->members[worker->rank].comm;
    opdock_status status = job->work(job->user, worker->rank);
    if (status == OPDOCK_OK && comm)
        status = opdock_comm_check(comm);
    if (status == OPDOCK_OK)
        return NULL;
    pthread_mutex_lock(&job->lock);
    if (job->status == OPDOCK_OK) {
        job->status = status;
        snprintf(job->ranks->problem, sizeof job->ranks->problem, "%s", opdock_last_error());
    }
    pthread_mutex_unlock(&job->lock);
    opdock_comm_abort(comm);
    return NULL;
}

opdock_status ranks_run(struct ranks *ranks, rank_work *work, void *user) {
    struct job job = {ranks, work, user, PTHREAD_MUTEX_INITIALIZER, OPDOCK_OK};
    struct worker workers[MAX_RANKS] = {{.job = &job}};
    const int32_t count = ranks->count;
    ranks->problem[0] = '\0';
    for (int32_t rank = 1; rank < count; rank++) {
        workers[rank] = (struct worker){.job = &job, .rank = rank};
        if (pthread_create(&workers[rank].thread, NULL, run_worker, &workers[rank]) != 0)
            exit((int)print_error(EXIT_FAILED, "cannot start a thread for rank %d", rank));
    }
    run_worker(workers);
    for (int32_t rank = 1; rank < count; rank++)
        pthread_join(workers[rank].thread, NULL);
    return job.status;
}
