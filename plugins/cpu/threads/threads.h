/* The threads of the cpu device. parallel.c runs each loop on the pool that the host passed, on the
 * host's OpenMP team (openmp.c), or on the plugin's own workers (pool.c). */
#ifndef OPDOCK_CPU_THREADS_H
#define OPDOCK_CPU_THREADS_H

#include "plugin.h"

#include <sched.h>
#include <sys/types.h>

/* A loop that calls `task` for each index below `count`, on at most `threads` threads including the
 * caller. */
struct parallel_loop {
    opdock_task *task;
    void *argument;
    int64_t count;
    int32_t threads;
};

/* ---- cores.c ---- */

/* The cores that the process may run on. */
void cores_allowed(cpu_set_t *cores);
/* Returns the whole cores' worth of time that the process's cgroups allow: at least 1, or INT32_MAX
 * with no quota. `root` is a prefix for "/proc" and "/sys". */
int32_t cores_in_quota(const char *root);

/* ---- pool.c ---- */

void pool_run(const struct parallel_loop *loop);
bool pool_owns(pid_t thread);
/* Resets the pool in the child of a fork, which has none of the workers. */
void pool_forget(void);

/* ---- openmp.c. These do nothing until openmp_find has found a runtime on this thread. ---- */

/* Looks for an OpenMP runtime in the process. This may change the result of openmp_threads. */
void openmp_find(void);
bool openmp_in_region(void);
/* How many threads the host wants this thread to use, or 0. */
int32_t openmp_threads(void);
/* Adds the cores that the runtime binds its threads to. */
void openmp_add_places(cpu_set_t *cores);
/* Runs the loop if this thread's team is running and so can start at once. Returns whether it
 * did. */
bool openmp_try(const struct parallel_loop *loop);

/* ---- fork.c ---- */

/* Whether this thread survived a fork. OpenMP would then wait for ever for its old team. */
bool fork_lost_team(void);

#endif
