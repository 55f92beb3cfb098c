/* The parallel-for that the cpu device provides to every plugin. Tasks run in the default
 * floating-point mode. */
#include "threads.h"

#include <stdlib.h>
#include <sys/sysinfo.h>

#if defined(__x86_64__)
#include <xmmintrin.h>

typedef unsigned fp_mode;
enum { DEFAULT_MODE = 0x1f80, MODE_BITS = 0xffc0 };

static inline fp_mode get_mode(void) {
    return _mm_getcsr();
}

static inline void set_mode(fp_mode mode) {
    _mm_setcsr(mode);
}
#elif defined(__aarch64__)
typedef uint64_t fp_mode;
enum { DEFAULT_MODE = 0, MODE_BITS = 0x7ffffff };

static inline fp_mode get_mode(void) {
    fp_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void set_mode(fp_mode mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}
#else
#error "The cpu plugin knows the floating-point control register of x86-64 and AArch64 only"
#endif

struct thread_limits parallel_limits(void) {
    cpu_set_t allowed;
    openmp_find();
    cores_allowed(&allowed);
    const char *variable = secure_getenv("OMP_NUM_THREADS");
    const long asked = variable ? strtol(variable, NULL, 10) : 0;
    const int64_t cores = least_of(CPU_COUNT(&allowed), get_nprocs());
    return (struct thread_limits){.default_count =
                                      (int32_t)least_of(asked > 0 ? asked : cores, MAX_THREADS),
                                  .quota = (int32_t)least_of(cores_in_quota(""), MAX_THREADS)};
}

int32_t parallel_threads(const opdock_job *job) {
    const int32_t wanted = (int32_t)job->driver_flags[FLAG_THREADS];
    if (job->parallel) {
        int32_t pool_threads = job->parallel->threads > 1 ? job->parallel->threads : 1;
        return wanted && wanted < pool_threads ? wanted : pool_threads;
    }
    /* Scratch is sized by the thread count, so the count must not change after that. */
    if (!job->scratch)
        openmp_find();
    if (wanted)
        return openmp_in_region() ? 1 : wanted;
    const struct thread_limits *limits = &((const struct cpu_native *)job->native)->limits;
    const int32_t openmp_count = openmp_threads();
    return (int32_t)least_of(openmp_count ? openmp_count : limits->default_count, limits->quota);
}

static inline void run_in_default_mode(opdock_task *task, void *argument, int64_t index) {
    fp_mode mode = get_mode();
    bool unusual = (mode & MODE_BITS) != DEFAULT_MODE;
    if (unusual)
        set_mode(DEFAULT_MODE);
    task(argument, index);
    if (unusual)
        set_mode(mode);
}

struct bound_task {
    opdock_task *task;
    void *argument;
};

static void run_bound(void *argument, int64_t index) {
    const struct bound_task *bound = argument;
    run_in_default_mode(bound->task, bound->argument, index);
}

__attribute__((noinline)) static void run_many(const opdock_job *job, int64_t count,
                                               struct bound_task bound) {
    int32_t threads = parallel_threads(job);
    if (threads == 1 || count < 1) {
        for (int64_t index = 0; index < count; index++)
            run_bound(&bound, index);
    } else if (job->parallel) {
        job->parallel->run(job->parallel->user, count, run_bound, &bound);
    } else {
        const struct parallel_loop loop = {run_bound, &bound, count, threads};
        if (!openmp_try(&loop))
            pool_run(&loop);
    }
}

void parallel_for(const opdock_job *job, int64_t count, opdock_task *task, void *argument) {
    if (count == 1)
        run_in_default_mode(task, argument, 0);
    else
        run_many(job, count, (struct bound_task){task, argument});
}
