/* Allocates the staging buffers. Each is its own mapping, so that each task's thread is the first
 * to touch its pages. With heap memory, a large transpose took up to 50% longer on two cores of an
 * EPYC. */
#include "staging.h"

#include <pthread.h>
#include <stdalign.h>
#include <sys/mman.h>

struct buffer {
    size_t bytes;
    alignas(STAGE_ALIGNMENT) char stages[];
};

static pthread_key_t cache_key;
static bool has_key;

static void unmap(void *buffer) {
    if (buffer)
        munmap(buffer, sizeof(struct buffer) + ((struct buffer *)buffer)->bytes);
}

static void create_key(void) {
    has_key = pthread_key_create(&cache_key, unmap) == 0;
}

/* Empties the thread's slot during the call, since the host's pool may run another call on this
 * thread. */
opdock_status staging_acquire(const opdock_job *job, size_t bytes, void **stages) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_key);
    struct buffer *buffer = has_key ? pthread_getspecific(cache_key) : NULL;
    if (buffer)
        pthread_setspecific(cache_key, NULL);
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

void staging_release(void *stages) {
    struct buffer *buffer = (struct buffer *)stages - 1;
    if (!has_key || pthread_getspecific(cache_key) || pthread_setspecific(cache_key, buffer) != 0)
        unmap(buffer);
}
