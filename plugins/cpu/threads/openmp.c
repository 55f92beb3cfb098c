/* Shares the cores with a host that uses OpenMP, as PyTorch does. The plugin links no OpenMP
 * runtime, and uses one only if the process has loaded it.
 *
 * After each of the host's parallel regions, its team spins for some milliseconds, and would
 * compete with our workers for the cores. So a loop runs on that team while it spins. But a region
 * waits for every member, and libgomp exits if it cannot start one. So the team is borrowed only if
 * all its members are on a core at that moment, which is when their CPU clocks advance. */
#include "threads.h"

#include <opdock/sdk/clock.h>

#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { MAX_MEMBERS = 512, PAUSE_SOFT = 1 };
/* A check of the process's threads stays valid for HOLD_FACTOR times as long as it took, and at
 * most HOLD_SECONDS. */
static const double HOLD_FACTOR = 200, HOLD_SECONDS = 0.01;

struct runtime {
    void (*parallel)(void (*body)(void *), void *data, unsigned threads, unsigned flags);
    int (*max_threads)(void), (*in_parallel)(void), (*thread_num)(void), (*num_threads)(void);
    int (*num_places)(void), (*place_num_procs)(int place);
    void (*place_proc_ids)(int place, int *ids);
    int (*pause_all)(int kind);
};

/* OpenMP keeps a team for each thread that starts regions. */
static _Thread_local struct team {
    struct runtime runtime;
    bool found, running;
    double next_check, next_scan;
    double retry_seconds; /* the back-off after other threads were mistaken for a team */
    int32_t size;         /* 0 until its members are known */
    pid_t members[MAX_MEMBERS];
} this_thread;

#define FIND(member, name) (*(void **)&team->runtime.member = dlsym(RTLD_DEFAULT, name))

void openmp_find(void) {
    struct team *team = &this_thread;
    if (team->found || opdock_now() < team->next_check)
        return;
    team->found =
        FIND(parallel, "GOMP_parallel") && FIND(max_threads, "omp_get_max_threads") &&
        FIND(in_parallel, "omp_in_parallel") && FIND(thread_num, "omp_get_thread_num") &&
        FIND(num_threads, "omp_get_num_threads") && FIND(num_places, "omp_get_num_places") &&
        FIND(place_num_procs, "omp_get_place_num_procs") &&
        FIND(place_proc_ids, "omp_get_place_proc_ids") && FIND(pause_all, "omp_pause_resource_all");
    dlerror(); /* clears the error, which the host would otherwise see */
    team->next_check = opdock_now() + HOLD_SECONDS;
}

bool openmp_in_region(void) {
    return this_thread.found && this_thread.runtime.in_parallel();
}

int32_t openmp_threads(void) {
    return openmp_in_region() ? 1 : this_thread.found ? this_thread.runtime.max_threads() : 0;
}

void openmp_add_places(cpu_set_t *cores) {
    const struct runtime *runtime = &this_thread.runtime;
    int ids[CPU_SETSIZE];
    for (int place = 0; this_thread.found && place < runtime->num_places(); place++) {
        const int count = runtime->place_num_procs(place);
        if (count > CPU_SETSIZE)
            continue;
        runtime->place_proc_ids(place, ids);
        for (int i = 0; i < count; i++)
            CPU_SET((size_t)ids[i], cores);
    }
}

/* ---- Which threads are running ---- */

enum activity { ENDED, WAITING, RUNNING };

static enum activity activity_of(pid_t thread) {
    /* Linux's id of a thread's CPU clock. */
    const clockid_t clock = (clockid_t)(~(unsigned)thread << 3 | 6);
    struct timespec first;
    struct timespec second;
    if (clock_gettime(clock, &first) != 0 || clock_gettime(clock, &second) != 0)
        return ENDED;
    return first.tv_nsec == second.tv_nsec ? WAITING : RUNNING;
}

static bool members_are_running(struct team *team) {
    for (int32_t i = 1; i < team->size; i++) {
        const enum activity activity = activity_of(team->members[i]);
        if (activity == ENDED) /* the host has run a smaller region since */
            team->size = 0;
        if (activity != RUNNING)
            return false;
    }
    return true;
}

/* The host's threads, apart from this one. */
struct thread_list {
    pid_t *threads;
    int32_t count, running;
};

static struct thread_list list_host_threads(void) {
    struct thread_list list = {0};
    const pid_t self = gettid();
    DIR *folder = opendir("/proc/self/task");
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        const pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
        if (!thread || thread == self || pool_owns(thread))
            continue;
        pid_t *longer = reallocarray(list.threads, (size_t)list.count + 1, sizeof thread);
        if (!longer)
            break;
        list.threads = longer;
        list.threads[list.count++] = thread;
        list.running += activity_of(thread) == RUNNING;
    }
    if (folder)
        closedir(folder);
    return list;
}

static bool is_listed(const struct thread_list *list, pid_t thread) {
    for (int32_t i = 0; i < list->count; i++)
        if (list->threads[i] == thread)
            return true;
    return false;
}

/* ---- Finding the team's members ---- */

static void *pass_gate(void *gate) {
    pthread_mutex_lock(gate);
    pthread_mutex_unlock(gate);
    return NULL;
}

static bool can_start_threads(int32_t count) {
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    pthread_t threads[MAX_MEMBERS];
    int32_t started = 0;
    pthread_mutex_lock(&gate);
    while (started < count && pthread_create(&threads[started], NULL, pass_gate, &gate) == 0)
        started++;
    pthread_mutex_unlock(&gate);
    for (int32_t i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    return started == count;
}

static void record_member(void *argument) {
    struct team *team = argument;
    const int member = team->runtime.thread_num();
    team->members[member] = gettid();
    if (member == 0)
        team->size = team->runtime.num_threads();
}

/* OpenMP identifies a team's members only within a region, and entering one starts a team if this
 * thread has none. So a region is entered only when enough of the host's threads are running. */
static void find_members(struct team *team, int32_t size) {
    const struct thread_list list = list_host_threads();
    team->size = 0;
    if (list.running >= size - 1 && can_start_threads(size - 1)) {
        team->runtime.parallel(record_member, team, (unsigned)size, 0);
        /* A team that we started ourselves would hang the child of a fork, so it is shut down. */
        const bool ours = team->size > 1 && !is_listed(&list, team->members[1]);
        if (ours)
            team->runtime.pause_all(PAUSE_SOFT);
        if (ours || team->size != size) {
            team->size = 0;
            team->retry_seconds = 2 * team->retry_seconds + 1;
            team->next_scan = opdock_now() + team->retry_seconds;
        }
    }
    free(list.threads);
}

/* ---- Running a loop ---- */

static bool can_borrow(struct team *team, int32_t size) {
    const double start = opdock_now();
    if (start < team->next_check)
        return team->running && team->size == size;
    if (team->size != size && start >= team->next_scan)
        find_members(team, size);
    team->running = team->size == size && members_are_running(team);
    const double hold = HOLD_FACTOR * (opdock_now() - start);
    team->next_check = start + (hold < HOLD_SECONDS ? hold : HOLD_SECONDS);
    return team->running;
}

struct region {
    const struct runtime *runtime;
    const struct parallel_loop *loop;
};

static void run_share(void *argument) {
    const struct region *region = argument;
    const struct parallel_loop *loop = region->loop;
    const int64_t member = region->runtime->thread_num();
    const int64_t members = least_of(region->runtime->num_threads(), loop->threads);
    for (int64_t index = member; member < members && index < loop->count; index += members)
        loop->task(loop->argument, index);
}

bool openmp_try(const struct parallel_loop *loop) {
    struct team *team = &this_thread;
    const int32_t size = openmp_threads();
    if (size < loop->threads || size > MAX_MEMBERS || fork_lost_team() || !can_borrow(team, size))
        return false;
    /* Uses the whole team even for fewer tasks: libgomp ends the members that a region omits. */
    team->runtime.parallel(run_share, &(struct region){&team->runtime, loop}, (unsigned)size, 0);
    return true;
}
