/* Plans and launches take and put: see lookup.cu. */
#include "kernel_args.h"

enum { ROWS = OPDOCK_LOOKUP_ROWS, TABLE, IDS, VIEWS };

struct choice {
    const void *kernel;
    int64_t unit;       /* elements */
    int32_t most_units; /* that a thread can take */
};

static bool fits_vectors(const opdock_lookup *plan, int view) {
    const int64_t size = opdock_type_size(plan->views[view].type);
    return size < 8 && opdock_run_alignment(plan, view) >= least_of(CAST_UNIT * size, 16);
}

static struct choice choose(const opdock_lookup *plan, const struct lookup_args *args) {
    const int64_t size = opdock_type_size(args->rows_type);
    if (plan->packed)
        return (struct choice){take_packed_kernel(args->weight.coding, args->rows_type),
                               args->weight.coding == ROW_MAJOR ? 1 : PACKED_UNIT, 1};
    if (plan->keeps_bits) {
        const int64_t bytes = most_of(
            size, least_of(opdock_run_alignment(plan, ROWS), opdock_run_alignment(plan, TABLE)));
        return (struct choice){move_kernel((int32_t)bytes), bytes / size, LOOKUP_MAX_UNITS};
    }
    const bool vectors =
        plan->run % CAST_UNIT == 0 && fits_vectors(plan, ROWS) && fits_vectors(plan, TABLE);
    const bool wide = args->rows_type == OPDOCK_F64 || args->table_type == OPDOCK_F64;
    return (struct choice){cast_kernel(vectors, wide), vectors ? CAST_UNIT : 1, 1};
}

/* A thread takes several units only if the device is full without that. */
static void share_out(const opdock_job *job, struct lookup_args *args, struct choice choice,
                      int64_t runs) {
    enum { THREADS_PER_SM = 2048 };
    const int64_t full = (int64_t)opdock_cuda_of(job)->multiprocessors * THREADS_PER_SM;
    args->units = divide_up(args->run, choice.unit);
    args->thread_units =
        (int32_t)most_of(1, least_of(choice.most_units, runs * args->units / full));
    const int64_t threads = divide_up(args->units, args->thread_units);
    args->team_log2 = opdock_ceil_log2(least_of(threads, LOOKUP_BLOCK));
    args->segments = divide_up(threads, (int64_t)1 << args->team_log2);
}

static opdock_status run(const opdock_job *job) {
    opdock_lookup plan;
    struct row_loop runs;
    opdock_plan_lookup(&plan, job);
    if (!plan.run)
        return OPDOCK_OK;
    const opdock_arg *views = plan.views;
    struct lookup_args args = {.run = plan.run,
                               .table_rows = plan.table_rows,
                               .row_stride = plan.row_stride,
                               .rows_type = views[ROWS].type,
                               .table_type = views[TABLE].type,
                               .puts = plan.puts,
                               .long_ids = views[IDS].type == OPDOCK_I64,
                               .scale = plan.scale,
                               .element_stride = opdock_run_step(&plan, ROWS),
                               .aligned = opdock_run_alignment(&plan, ROWS) == 16};
    if (plan.packed)
        args.weight = planes_of(&job->args[OPDOCK_TAKE_TABLE]);
    const struct choice choice = choose(&plan, &args);
    row_loop_plan(&runs, (const opdock_arg *[]){views, views + TABLE, views + IDS}, VIEWS);
    runs.batch.column_strides[ROWS] *= choice.unit;
    runs.batch.column_strides[TABLE] *= choice.unit;
    share_out(job, &args, choice, runs.batch.rows);
    const int64_t threads = runs.batch.rows * args.segments << args.team_log2;
    opdock_status status = OPDOCK_OK;
    for (int64_t i = 0; i < runs.batches && status == OPDOCK_OK; i++) {
        args.batch = row_loop_batch(&runs, i);
        status = start_kernel(job, choice.kernel, &args,
                              (struct grid){divide_up(threads, LOOKUP_BLOCK), LOOKUP_BLOCK, 0});
    }
    return status;
}

#define IMPL(op_name, impl_format)                                                                 \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = "teams", .op = (op_name), .kind = "cuda",             \
        .available = kernels_available, .fixed_priority = 50, .run = run,                          \
        .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES, .format = (impl_format)                    \
    }

const opdock_impl *const lookup_impls[] = {IMPL("take", &fragments_format), IMPL("put", NULL),
                                           NULL};
