/* The parts of the cpu plugin. */
#ifndef OPDOCK_CPU_PLUGIN_H
#define OPDOCK_CPU_PLUGIN_H

#include <opdock/cpu.h>
#include <opdock/sdk/integers.h>

enum { MAX_PARTS = 16 }; /* of its range that a thread reads in turn */
enum { MAX_THREADS = 4096 };
enum {
    FLAG_THREADS,
    FLAG_THREAD_BYTES,
    FLAG_STREAM_BYTES,
    FLAG_PREFETCH_BYTES,
    FLAG_READ_STREAMS,
    FLAG_PIECE_BYTES
};

extern const opdock_driver cpu_driver;
extern const opdock_impl *const pointwise_impls[], *const selection_impls[];
extern const opdock_impl *const attention_impls[], *const collective_impls[];

/* ---- threads/fork.c ---- */

void fork_watch(void);
/* One more in a child than in its parent. */
uint32_t fork_generation(void);

/* ---- threads/parallel.c ---- */

/* What decides a call's threads where neither a flag nor a lent pool does. */
struct thread_limits {
    int32_t usual; /* in a process without OpenMP */
    int32_t quota;
};

/* What a job's `native` points to. */
struct cpu_native {
    opdock_cpu lent;
    struct thread_limits limits;
};

struct thread_limits parallel_limits(void);
/* The functions of opdock_cpu. */
int32_t parallel_threads(const opdock_job *job);
void parallel_for(const opdock_job *job, int64_t count, opdock_task *task, void *argument);

static inline bool is_worth_threads(const opdock_job *job, int64_t bytes) {
    return bytes >= 2 * job->flags[FLAG_THREAD_BYTES];
}

/* How many tasks to cut work into that moves so many bytes. */
static inline int64_t tasks_for(const opdock_job *job, int64_t bytes) {
    int64_t least = job->flags[FLAG_THREAD_BYTES];
    if (!is_worth_threads(job, bytes))
        return 1;
    int64_t threads = opdock_cpu_of(job)->threads(job);
    return bytes / least < threads ? bytes / least : threads;
}

/* ---- ceiling.c, once for each instruction set ---- */

enum { LINE_BYTES = 64 };

/* A bare loop over cache lines. */
struct ceiling {
    const char *from;
    char *to;
    int64_t read, written; /* lines */
    int streams;           /* how many places it reads from at once: 1, 2, 4 or 8 */
    int64_t ahead;         /* bytes to prefetch by, or 0 */
    bool stream;           /* stores pass the caches */
};

typedef void ceiling_loop(const struct ceiling *loop);
ceiling_loop ceiling_portable, ceiling_avx2, ceiling_avx512;

#endif
