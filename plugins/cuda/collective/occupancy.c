/* Divides a GPU's SMs between the communicators of this process.
 *
 * A block that waits for another rank holds its SM. If two communicators each filled a different
 * GPU, they would deadlock. So each gets an equal share, and a larger grid runs as several launches
 * in sequence. All waiting blocks then fit at once.
 *
 * A CUDA graph keeps the share that it was captured with, while the share of later calls shrinks as
 * communicators are added. So the younger communicators always leave some SMs to the oldest,
 * whatever their graphs take. Each then waits only for older ones, and waits cannot form a
 * cycle. */
#include "launch.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { MIN_BLOCKS = 2 /* the sync block and one worker */, OLDEST_RESERVE_DIVISOR = 8 };

/* The share of one rank of one communicator, common to all its transports. */
struct occupancy_share {
    struct occupancy_share *next; /* the next younger */
    const opdock_group *group;
    int32_t ordinal, multiprocessors;
    int32_t transports;
    int32_t captured; /* the largest share that a graph was captured with */
    atomic_int blocks;
    atomic_bool alone, oldest;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct occupancy_share *shares;

#define EACH_ON(each, gpu)                                                                         \
    for (struct occupancy_share *each = shares; each; each = each->next)                           \
        if (each->ordinal == (gpu))

static void rebalance(int32_t ordinal) {
    int64_t count = 0;
    int64_t captured = 0; /* by all but the oldest */
    int64_t sms = INT32_MAX;
    EACH_ON(each, ordinal) {
        each->oldest = count++ == 0;
        captured += each->oldest ? 0 : each->captured;
        sms = least_of(sms, each->multiprocessors);
    }
    const int64_t spare = sms - sms / OLDEST_RESERVE_DIVISOR - captured;
    EACH_ON(each, ordinal) {
        const int64_t limit = each->oldest ? sms : each->captured + spare / most_of(count - 1, 1);
        each->blocks = (int)most_of(least_of(sms / count, limit), MIN_BLOCKS);
        each->alone = count == 1;
    }
}

opdock_status occupancy_join(const opdock_job *job, int32_t multiprocessors,
                             struct occupancy_share **joined) {
    pthread_mutex_lock(&lock);
    struct occupancy_share **at = &shares;
    while (*at && (*at)->group != job->group)
        at = &(*at)->next;
    if (!*at && (*at = calloc(1, sizeof **at))) {
        (*at)->group = job->group;
        (*at)->ordinal = opdock_cuda_of(job)->ordinal;
        (*at)->multiprocessors = multiprocessors;
        rebalance((*at)->ordinal);
    }
    *joined = *at;
    if (*at)
        (*at)->transports++;
    pthread_mutex_unlock(&lock);
    return *joined ? OPDOCK_OK : job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
}

void occupancy_leave(struct occupancy_share *occupancy) {
    pthread_mutex_lock(&lock);
    if (occupancy && --occupancy->transports == 0) {
        struct occupancy_share **at = &shares;
        while (*at != occupancy)
            at = &(*at)->next;
        *at = occupancy->next;
        rebalance(occupancy->ordinal);
        free(occupancy);
    }
    pthread_mutex_unlock(&lock);
}

bool occupancy_is_alone(const struct occupancy_share *occupancy) {
    return occupancy->alone;
}

int32_t occupancy_max_blocks(struct occupancy_share *occupancy, int64_t wanted,
                             cudaStream_t stream) {
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    int32_t blocks = (int32_t)least_of(wanted, occupancy->blocks);
    if (occupancy->oldest || blocks <= occupancy->captured)
        return blocks;
    if (cudaStreamIsCapturing(stream, &capture) != cudaSuccess)
        (void)cudaGetLastError(); /* the launch will report the error */
    if (capture == cudaStreamCaptureStatusActive) {
        pthread_mutex_lock(&lock);
        blocks = (int32_t)least_of(blocks, occupancy->blocks);
        occupancy->captured = (int32_t)most_of(occupancy->captured, blocks);
        pthread_mutex_unlock(&lock);
    }
    return blocks;
}
