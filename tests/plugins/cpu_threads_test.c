/* The cpu device's workers, its quota, and how it shares cores with OpenMP. The plugin's threads/
 * is compiled into this program. */
#include "support/support.h"

#include "threads/threads.h"

#include <opdock/sdk/clock.h>

#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_TASKS = 64, PATIENCE_SECONDS = 120 };

/* Who ran each task, and how often. */
struct record {
    _Atomic int runs[MAX_TASKS];
    pid_t threads[MAX_TASKS];
};

static void note(void *argument, int64_t index) {
    struct record *record = argument;
    record->threads[index] = gettid();
    record->runs[index]++;
}

static bool ran_once_each(const struct record *record, int count) {
    for (int index = 0; index < MAX_TASKS; index++)
        if (record->runs[index] != (index < count))
            return false;
    return true;
}

static void assert_the_caller_runs_all(int threads) {
    struct record record = {0};
    pool_run(&(struct parallel_loop){note, &record, MAX_TASKS, threads});
    ck_assert(ran_once_each(&record, MAX_TASKS));
    for (int index = 0; index < MAX_TASKS; index++)
        ck_assert_int_eq(record.threads[index], gettid());
}

/* ---- Threads that do not run ---- */

static sem_t frozen;

static void stay_frozen(int signal) {
    (void)signal;
    sem_post(&frozen);
    for (;;)
        pause();
}

/* For good, by a signal that workers do not block. */
static void freeze(pid_t thread) {
    sem_init(&frozen, 0, 0);
    signal(SIGFPE, stay_frozen);
    ck_assert_int_eq(tgkill(getpid(), thread, SIGFPE), 0);
    ck_assert_int_eq(sem_wait(&frozen), 0);
}

static void refuse_new_threads(void) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, (size_t)1 << 60);
    ck_assert_int_eq(pthread_setattr_default_np(&attributes), 0);
    pthread_attr_destroy(&attributes);
}

/* ---- The pool ---- */

struct meeting {
    struct record record;
    pthread_barrier_t barrier;
};

static void meet(void *argument, int64_t index) {
    struct meeting *meeting = argument;
    note(&meeting->record, index);
    pthread_barrier_wait(&meeting->barrier);
}

/* It ends only if so many threads run a task at once. */
static void gather_workers(struct meeting *meeting, int threads) {
    pthread_barrier_init(&meeting->barrier, NULL, (unsigned)threads);
    pool_run(&(struct parallel_loop){meet, meeting, threads, threads});
    pthread_barrier_destroy(&meeting->barrier);
    ck_assert(ran_once_each(&meeting->record, threads));
}

START_TEST(workers_take_part_whether_they_spin_or_sleep) {
    for (int round = 0; round < 6; round++) {
        struct meeting meeting = {0};
        gather_workers(&meeting, 40);
        ck_assert(pool_owns(meeting.record.threads[39]));
        usleep(round % 2 ? 20000 : 0);
    }
}

static void *run_loops(void *seed) {
    for (int round = 0; round < 3000; round++) {
        struct record record = {0};
        const int count = 2 + rand_r(seed) % (MAX_TASKS - 2);
        pool_run(&(struct parallel_loop){note, &record, count, 2 + rand_r(seed) % 7});
        if (!ran_once_each(&record, count))
            return NULL;
        if (round % 16 == 0)
            sched_yield();
    }
    return seed;
}

START_TEST(callers_share_the_workers_and_each_task_runs_once) {
    unsigned seeds[] = {1, 2, 3};
    pthread_t callers[COUNT(seeds)];
    for (int i = 0; i < COUNT(seeds); i++)
        ck_assert_int_eq(pthread_create(&callers[i], NULL, run_loops, &seeds[i]), 0);
    for (int i = 0; i < COUNT(seeds); i++) {
        void *passed = NULL;
        pthread_join(callers[i], &passed);
        ck_assert_ptr_nonnull(passed);
    }
}

START_TEST(a_loop_does_not_wait_for_workers_that_do_not_run) {
    struct meeting meeting = {0};
    gather_workers(&meeting, 4);
    for (int index = 1; index < 4; index++)
        freeze(meeting.record.threads[index]);
    for (int round = 0; round < 3; round++)
        assert_the_caller_runs_all(4);
}

START_TEST(a_loop_runs_where_no_thread_can_start) {
    refuse_new_threads();
    assert_the_caller_runs_all(4);
}

/* ---- The quota ---- */

static const struct {
    const char *groups;
    const char *files[4][2];
    int32_t cores;
} quotas[] = {
    {"0::/\n", {{"cpu.max", "max 100000\n"}}, INT32_MAX},
    {"0::/\n", {{"cpu.max", "400000 100000\n"}}, 4},
    {"0::/\n", {{"cpu.max", "250000 100000\n"}}, 2},
    {"0::/\n", {{"cpu.max", "10000 100000\n"}}, 1},
    {"0::/pod/a:b\n", {{"pod/cpu.max", "300000 100000"}, {"pod/a:b/cpu.max", "max 100000"}}, 3},
    {"0::/pod/a\n", {{"pod/cpu.max", "300000 100000"}, {"pod/a/cpu.max", "100000 50000"}}, 2},
    {"5:cpuset:/other\n4:cpu,cpuacct:/docker/1f\n0::/\n",
     {{"cpu/cpu.cfs_quota_us", "600000\n"},
      {"cpu/cpu.cfs_period_us", "100000\n"},
      {"cpu/other/cpu.cfs_quota_us", "100000\n"},
      {"cpu/other/cpu.cfs_period_us", "100000\n"}},
     6},
    {"4:cpu:/\n",
     {{"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}},
     INT32_MAX},
    {"nonsense\n", {{"cpu.max", "100000 100000\n"}}, INT32_MAX},
    {"0::/\n", {{"cpu.max", "100000 0\n"}}, INT32_MAX}};

static void write_in_folders(char *path, const char *text) {
    for (char *slash = path; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    write_file(path, text);
}

START_TEST(the_quota_is_the_least_on_the_way_to_the_top) {
    ck_assert_int_eq(cores_in_quota("root"), INT32_MAX);
    write_in_folders(format("root/proc/self/cgroup"), quotas[_i].groups);
    for (int i = 0; i < COUNT(quotas->files) && quotas[_i].files[i][0]; i++)
        write_in_folders(format("root/sys/fs/cgroup/%s", quotas[_i].files[i][0]),
                         quotas[_i].files[i][1]);
    ck_assert_int_eq(cores_in_quota("root"), quotas[_i].cores);
}

static int32_t threads_under(struct thread_limits limits, int64_t flag) {
    const struct cpu_native native = {.limits = limits};
    const int64_t flags[] = {[FLAG_THREADS] = flag};
    return parallel_threads(&(opdock_job){.native = &native, .driver_flags = flags});
}

START_TEST(the_quota_bounds_the_default_and_not_the_flag) {
    ck_assert_int_eq(threads_under((struct thread_limits){.default_count = 64, .quota = 3}, 0), 3);
    ck_assert_int_eq(threads_under((struct thread_limits){.default_count = 2, .quota = 3}, 0), 2);
    ck_assert_int_eq(threads_under((struct thread_limits){.default_count = 64, .quota = 3}, 8), 8);
    setenv("OMP_NUM_THREADS", "5,2", 1);
    ck_assert_int_eq(parallel_limits().default_count, 5);
}

/* ---- Beside OpenMP ---- */

static void (*omp_parallel)(void (*body)(void *), void *data, unsigned threads, unsigned flags);

static void load_openmp(int threads, const char *wait_policy) {
    setenv("OMP_NUM_THREADS", format("%d", threads), 1);
    setenv("OMP_WAIT_POLICY", wait_policy, 1);
    void *library = dlopen("libgomp.so.1", RTLD_NOW | RTLD_GLOBAL);
    ck_assert_msg(library != NULL, "%s", dlerror());
    *(void **)&omp_parallel = dlsym(library, "GOMP_parallel");
    openmp_find();
}

static void note_member(void *member) {
    if (gettid() != getpid())
        *(_Atomic pid_t *)member = gettid();
}

/* Starts a team of two, as a host would, and gives its other thread. */
static pid_t start_team(void) {
    _Atomic pid_t member = 0;
    omp_parallel(note_member, &member, 2, 0);
    return member;
}

/* Whether a loop is run on a team within so long. */
static bool borrows_within(double seconds, struct record *record) {
    for (const double end = opdock_now() + seconds; opdock_now() < end;)
        if (openmp_try(&(struct parallel_loop){note, record, 5, 2}))
            return true;
    return false;
}

static int thread_count(void) {
    int count = -2;
    DIR *folder = opendir("/proc/self/task");
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

START_TEST(the_hosts_count_applies_within_the_quota) {
    load_openmp(7, "passive");
    ck_assert_int_eq(threads_under((struct thread_limits){.default_count = 2, .quota = 64}, 0), 7);
    ck_assert_int_eq(threads_under((struct thread_limits){.default_count = 2, .quota = 3}, 0), 3);
}

START_TEST(a_team_is_borrowed_while_it_runs_and_no_longer) {
    struct record record = {0};
    load_openmp(2, "active");
    const pid_t member = start_team();
    ck_assert(borrows_within(PATIENCE_SECONDS, &record));
    ck_assert(ran_once_each(&record, 5));
    ck_assert_int_eq(record.threads[1], member);
    freeze(member);
    usleep(50000); /* for which the last look may hold */
    ck_assert(!borrows_within(0.1, &record));
}

static void *spin(void *stop) {
    while (!*(atomic_bool *)stop)
        continue;
    return NULL;
}

/* A busy thread looks like a team. */
START_TEST(no_team_is_left_where_the_host_had_none) {
    struct record record = {0};
    atomic_bool stop = false;
    pthread_t busy;
    load_openmp(2, "active");
    ck_assert_int_eq(pthread_create(&busy, NULL, spin, &stop), 0);
    if (_i)
        refuse_new_threads();
    ck_assert(!borrows_within(0.3, &record));
    stop = true;
    pthread_join(busy, NULL);
    for (const double end = opdock_now() + PATIENCE_SECONDS; thread_count() > 1; sched_yield())
        ck_assert(opdock_now() < end);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, workers_take_part_whether_they_spin_or_sleep);
    tcase_add_test(tests, callers_share_the_workers_and_each_task_runs_once);
    ADD_TABLE(tests, the_quota_is_the_least_on_the_way_to_the_top, quotas);
    tcase_add_test(tests, the_quota_bounds_the_default_and_not_the_flag);
#ifdef __SANITIZE_THREAD__ /* which defers signals, sizes stacks itself and cannot see libgomp */
    return;
#endif
    tcase_add_test(tests, a_loop_does_not_wait_for_workers_that_do_not_run);
    tcase_add_test(tests, a_loop_runs_where_no_thread_can_start);
    tcase_add_test(tests, the_hosts_count_applies_within_the_quota);
    tcase_add_loop_test(tests, no_team_is_left_where_the_host_had_none, 0, 2);
    if (parallel_limits().default_count > 1)
        tcase_add_test(tests, a_team_is_borrowed_while_it_runs_and_no_longer);
    else
        puts("skipped: a team can be seen running only with two cores");
}
