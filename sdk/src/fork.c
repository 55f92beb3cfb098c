/* Refuses to use a runtime in a forked child. */
#include <opdock/sdk/fork.h>

#include <pthread.h>
#include <stdatomic.h>

enum { UNUSED, USED, FORKED };

static atomic_int state;

static void note_fork(void) {
    state = FORKED;
}

static void watch(void) {
    pthread_atfork(NULL, NULL, note_fork);
    state = USED;
}

opdock_status opdock_refuse_forked(const opdock_host *host, const char *runtime) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (state == UNUSED)
        pthread_once(&once, watch);
    if (state != FORKED)
        return OPDOCK_OK;
    return host->fail(OPDOCK_ERROR_DEVICE,
                      "%s cannot work in a forked child of a process that has used it; spawn the "
                      "child instead",
                      runtime);
}
