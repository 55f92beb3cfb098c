/* Notices a fork, after which libgomp would wait for ever for workers that did not come along. It
 * is a fact about the process, so it is not kept per device. */
#include "plugin.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FORKED_WITHOUT_EXEC = 0x40, FLAGS_FIELD = 7 }; /* in /proc/self/stat, after the name */

static atomic_bool lost;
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

static bool libgomp_came_first(void) {
    Dl_info info;
    void *own = NULL;
    if (!dladdr1(&lost, &info, &own, RTLD_DL_LINKMAP))
        return false;
    for (const struct link_map *map = own; map; map = map->l_prev)
        if (strstr(map->l_name, "libgomp"))
            return true;
    return false;
}

static void note_fork(void) {
    lost = true;
    generation++;
}

/* The fork may have come before this plugin loaded, in a parent that ran PyTorch. */
static void start_watching(void) {
    lost = libgomp_came_first() && is_forked_child();
    pthread_atfork(NULL, NULL, note_fork);
}

void fork_watch(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_watching);
}

bool fork_lost_workers(void) {
    return lost;
}

uint32_t fork_generation(void) {
    return generation;
}
