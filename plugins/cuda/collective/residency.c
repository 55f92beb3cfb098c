/* Shares a GPU's multiprocessors between the communicators of this process.
 *
 * A block that waits for another rank keeps its multiprocessor. If one communicator filled one GPU,
 * and another filled the next, neither could go on. So each has an equal share, and a grid that is
 * larger runs as several launches, one after the other. All that wait then fit at once.
 *
 * A graph keeps the share that it was captured with, which shrinks for later calls as communicators
 * are added. The younger ones therefore leave the oldest some room, whatever their graphs take. A
 * communicator then waits only for older ones to leave, and such waits cannot form a ring. */
#include "ways.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { FEWEST_BLOCKS = 2 /* the herald, and one that works */, OLDEST_KEEPS_ONE_IN = 8 };

/* One rank of one communicator. All its transports have the same one. */
struct resident {
    struct resident *next; /* a younger one */
    const opdock_group *group;
    int32_t ordinal, multiprocessors;
    int32_t transports;
    int32_t captured; /* the largest share that a graph has */
    atomic_int blocks;
    atomic_bool alone, oldest;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct resident *residents;

#define EACH_ON(each, gpu)                                                                         \
    for (struct resident *each = residents; each; each = each->next)                               \
        if (each->ordinal == (gpu))

static void share_out(int32_t ordinal) {
    int64_t count = 0;
    int64_t captured = 0; /* by all but the oldest */
    int64_t whole = INT32_MAX;
    EACH_ON(each, ordinal) {
        each->oldest = count++ == 0;
        captured += each->oldest ? 0 : each->captured;
        whole = least_of(whole, each->multiprocessors);
    }
    const int64_t spare = whole - whole / OLDEST_KEEPS_ONE_IN - captured;
    EACH_ON(each, ordinal) {
        const int64_t room = each->oldest ? whole : each->captured + spare / most_of(count - 1, 1);
        each->blocks = (int)most_of(least_of(whole / count, room), FEWEST_BLOCKS);
        each->alone = count == 1;
    }
}

opdock_status resident_join(const opdock_job *job, int32_t multiprocessors,
                            struct resident **joined) {
    pthread_mutex_lock(&lock);
    struct resident **at = &residents;
    while (*at && (*at)->group != job->group)
        at = &(*at)->next;
    if (!*at && (*at = calloc(1, sizeof **at))) {
        (*at)->group = job->group;
        (*at)->ordinal = opdock_cuda_of(job)->ordinal;
        (*at)->multiprocessors = multiprocessors;
        share_out((*at)->ordinal);
    }
    *joined = *at;
    if (*at)
        (*at)->transports++;
    pthread_mutex_unlock(&lock);
    return *joined ? OPDOCK_OK : job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
}

void resident_leave(struct resident *resident) {
    pthread_mutex_lock(&lock);
    if (resident && --resident->transports == 0) {
        struct resident **at = &residents;
        while (*at != resident)
            at = &(*at)->next;
        *at = resident->next;
        share_out(resident->ordinal);
        free(resident);
    }
    pthread_mutex_unlock(&lock);
}

bool resident_is_alone(const struct resident *resident) {
    return resident->alone;
}

int32_t resident_blocks(struct resident *resident, int64_t wanted, cudaStream_t stream) {
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    int32_t blocks = (int32_t)least_of(wanted, resident->blocks);
    if (resident->oldest || blocks <= resident->captured)
        return blocks;
    if (cudaStreamIsCapturing(stream, &capture) != cudaSuccess)
        (void)cudaGetLastError(); /* the launch will say so */
    if (capture == cudaStreamCaptureStatusActive) {
        pthread_mutex_lock(&lock);
        blocks = (int32_t)least_of(blocks, resident->blocks);
        resident->captured = (int32_t)most_of(resident->captured, blocks);
        pthread_mutex_unlock(&lock);
    }
    return blocks;
}
