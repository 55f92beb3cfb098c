/* Detects a fork, which only the forking thread survives. This state belongs to the process, so it
 * is not kept per device. */
#include "threads.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FORKED_WITHOUT_EXEC = 0x40, FLAGS_FIELD = 7 }; /* in /proc/self/stat, after the name */

static atomic_bool forked;
static uint32_t generation;

static bool is_forked_child(void) {
    char line[512] = "";
    FILE *file = fopen("/proc/self/stat", "re");
    if (!file)
        return false;
    const char *field = fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    fclose(file);
    for (int i = 0; field && i < FLAGS_FIELD; i++)
        field = strchr(field + 1, ' ');
    return field && (strtoul(field, NULL, 10) & FORKED_WITHOUT_EXEC);
}

static void note_fork(void) {
    forked = true;
    generation++;
    pool_forget();
}

/* The fork may have happened before this plugin loaded, in a parent that ran PyTorch. */
static void start_watching(void) {
    forked = is_forked_child();
    pthread_atfork(NULL, NULL, note_fork);
}

void fork_watch(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_watching);
}

/* The thread that forked is the child's main thread. */
bool fork_lost_team(void) {
    return forked && gettid() == getpid();
}

uint32_t fork_generation(void) {
    return generation;
}
