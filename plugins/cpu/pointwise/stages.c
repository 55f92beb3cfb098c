/* A buffer is a mapping of its own, so that each task's thread is the first to touch its pages.
 * With the heap's, a large transpose took up to half as long again on two cores of an EPYC. */
#include "stages.h"

#include <pthread.h>
#include <stdalign.h>
#include <sys/mman.h>

struct buffer {
    size_t bytes;
    alignas(STAGE_ALIGNMENT) char stages[];
};

static pthread_key_t kept;
static bool has_key;

static void unmap(void *buffer) {
    if (buffer)
        munmap(buffer, sizeof(struct buffer) + ((struct buffer *)buffer)->bytes);
}

static void create_key(void) {
    has_key = pthread_key_create(&kept, unmap) == 0;
}

/* The thread's slot is empty meanwhile, since a lent pool may run another call on this thread. */
opdock_status stages_take(const opdock_job *job, size_t bytes, void **stages) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_key);
    struct buffer *buffer = has_key ? pthread_getspecific(kept) : NULL;
    if (buffer)
        pthread_setspecific(kept, NULL);
    if (!buffer || buffer->bytes < bytes) {
        unmap(buffer);
        buffer = mmap(NULL, sizeof *buffer + bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (buffer == MAP_FAILED)
            return job->host->fail(OPDOCK_ERROR_MEMORY, "cannot allocate %zu bytes of stages",
                                   bytes);
        buffer->bytes = bytes;
    }
    *stages = buffer->stages;
    return OPDOCK_OK;
}

void stages_return(void *stages) {
    struct buffer *buffer = (struct buffer *)stages - 1;
    if (!has_key || pthread_getspecific(kept) || pthread_setspecific(kept, buffer) != 0)
        unmap(buffer);
}
