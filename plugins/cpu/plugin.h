/* Declarations that all of the cpu plugin shares: flags, tables and threads. */
#ifndef OPDOCK_CPU_PLUGIN_H
#define OPDOCK_CPU_PLUGIN_H

#include <opdock/cpu.h>
#include <opdock/sdk/integers.h>

enum { MAX_PARTS = 16 }; /* the most parts of its range that a thread reads interleaved */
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
extern const opdock_impl *const arithmetic_impls[], *const norm_impls[];
extern const opdock_impl *const weights_impls[], *const linear_impls[];
extern const opdock_impl *const lookup_impls[];
extern const opdock_impl *const softmax_impls[], *const rope_impls[], *const sample_impls[];
extern const opdock_impl *const attention_impls[], *const collective_impls[];

/* ---- threads/fork.c ---- */

void fork_watch(void);
/* A count that is one higher in a forked child than in its parent. */
uint32_t fork_generation(void);

/* ---- threads/parallel.c ---- */

/* These decide a call's thread count when neither the flag nor the host's pool does. */
struct thread_limits {
    int32_t default_count; /* the default in a process without OpenMP */
    int32_t quota;         /* the cores' worth of time that the cgroups allow */
};

/* What a job's `native` points to. */
struct cpu_native {
    opdock_cpu exported;
    struct thread_limits limits;
};

struct thread_limits parallel_limits(void);
/* These two implement opdock_cpu's `threads` and `parallel_for`. */
int32_t parallel_threads(const opdock_job *job);
void parallel_for(const opdock_job *job, int64_t count, opdock_task *task, void *argument);

static inline bool is_worth_threads(const opdock_job *job, int64_t bytes) {
    return bytes >= 2 * job->flags[FLAG_THREAD_BYTES];
}

/* The number of tasks for work that reads and writes `bytes` in total. */
static inline int64_t tasks_for(const opdock_job *job, int64_t bytes) {
    int64_t min_bytes = job->flags[FLAG_THREAD_BYTES];
    if (!is_worth_threads(job, bytes))
        return 1;
    int64_t threads = opdock_cpu_of(job)->threads(job);
    return bytes / min_bytes < threads ? bytes / min_bytes : threads;
}

/* ---- ceiling.c, once for each instruction set ---- */

enum { LINE_BYTES = 64 };

/* The arguments of the loop that measures memory bandwidth. */
struct ceiling {
    const char *from;
    char *to;
    int64_t read, written; /* in cache lines */
    int streams;           /* concurrent read streams: 1, 2, 4 or 8 */
    int64_t ahead;         /* the prefetch distance in bytes, or 0 */
    bool stream;           /* use non-temporal stores */
};

typedef void ceiling_loop(const struct ceiling *loop);
ceiling_loop ceiling_portable, ceiling_avx2, ceiling_avx512;

/* ---- products.c, once for each instruction set ---- */

enum product_kind { F32_PRODUCTS, F64_PRODUCTS, BF16_PRODUCTS, VNNI_PRODUCTS, BYTE_PRODUCTS };

typedef void products_loop(enum product_kind kind, int64_t operations);
products_loop repeat_products_portable, repeat_products_avx2, repeat_products_avx512;

/* ---- arithmetic_ceiling.c ---- */

opdock_status arithmetic_ceiling(const opdock_job *job, opdock_type type, uint64_t operations);

#endif
