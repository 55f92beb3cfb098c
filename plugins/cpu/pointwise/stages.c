#include "stages.h"

#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>

static pthread_key_t kept;
static bool has_key;

static void create_key(void) {
    has_key = pthread_key_create(&kept, free) == 0;
}

/* The thread's slot is empty meanwhile, since a lent pool may run another call on this thread. */
opdock_status stages_take(const opdock_job *job, size_t bytes, void **stages) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_key);
    *stages = has_key ? pthread_getspecific(kept) : NULL;
    if (*stages)
        pthread_setspecific(kept, NULL);
    if (malloc_usable_size(*stages) >= bytes)
        return OPDOCK_OK;
    free(*stages);
    if (posix_memalign(stages, STAGE_ALIGNMENT, bytes) != 0)
        return job->host->fail(OPDOCK_ERROR_MEMORY, "cannot allocate %zu bytes of stages", bytes);
    return OPDOCK_OK;
}

void stages_return(void *stages) {
    if (!has_key || pthread_getspecific(kept) || pthread_setspecific(kept, stages) != 0)
        free(stages);
}
