/* Plans and runs a selection call. Tasks divide the rows among them, or, where rows are few and
 * long, work on each row together. */
#include "selection.h"

enum {
    /* Longer rows go to long_partition.c. The choice depends on the length alone, so that the
     * result is the same at any thread count. */
    LONG_PARTITION = 1 << 18,
    SORTING_WORK = 8,   /* the cost of sorting, relative to reading */
    SORTED_ANYWAY = 64, /* a topk of so few is faster by a sort */
    SPARE_SCRATCH = 8 << 20
};

static bool is_topk(const struct call *call) {
    return call->plan.arg[OPDOCK_ROW_VALUES] && call->plan.arg[OPDOCK_ROW_INDICES];
}

static int output_of(const struct call *call) {
    return call->plan.index_bytes ? OPDOCK_ROW_INDICES : OPDOCK_ROW_VALUES;
}

static int64_t place_list(const struct call *call, struct candidates *list, char *scratch) {
    const int64_t bytes = candidates_init(list, call->isa_kernels, call->encoding.source.width,
                                          call->plan.length, call->plan.kept, scratch);
    list->any_order = !call->job->args[OPDOCK_TOPK_SORTED].value.as.i && list->k > SORTED_ANYWAY;
    return bytes;
}

static void plan_tasks(struct call *call) {
    const opdock_selection *plan = &call->plan;
    const bool sorts = plan->kth < 0 && plan->kept > plan->length / 8;
    const int64_t row_bytes = least_of(plan->length, INT32_MAX) * 4 * (sorts ? SORTING_WORK : 1);
    const int64_t in_row = least_of(tasks_for(call->job, row_bytes / 2), MAX_TASKS);
    const int64_t rows = least_of(plan->rows.count, 1 << 20);
    const int64_t over_rows = least_of(tasks_for(call->job, rows * (row_bytes + 256)), rows);
    call->within_rows = plan->kth < 0 ? in_row > over_rows : plan->length > LONG_PARTITION;
    call->tasks = call->within_rows ? in_row : over_rows;
}

void call_plan(struct call *call, const opdock_job *job,
               const struct selection_kernels *isa_kernels, opdock_selection_op op) {
    const opdock_selection *plan = &call->plan;
    opdock_plan_selection(&call->plan, job, op);
    const struct source source = source_of(plan->type, plan->descending, plan->step[OPDOCK_ROW_X]);
    const struct word_kernels *kernels =
        plan->index_bytes   ? kernels_for_entries(isa_kernels, source.width, plan->length,
                                                plan->kth < 0 ? TO_SORT : TO_SELECT)
        : source.width == 8 ? isa_kernels->wide
                            : isa_kernels->narrow;
    call->job = job;
    call->isa_kernels = isa_kernels;
    call->encoding = (struct sort_keys){kernels, source, plan->index_bytes != 0, {0}};
    call->tasks = call->scratch_bytes = 0;
    call->within_rows = call->batched = false;
    if (!plan->rows.count || !plan->kept)
        return;
    plan_tasks(call);
    if (plan->length <= MAX_BATCHED_LENGTH && plan->rows.count >= plan->length) {
        call->batched = true;
        return;
    }
    /* topk's scratch stays a small share of the input, however many threads there are. */
    if (op == OPDOCK_TOPK) {
        struct candidates list;
        call->task_bytes = place_list(call, &list, NULL) + TASK_GAP;
        const int64_t allowed = SPARE_SCRATCH + job->args->count / 4 * source.width;
        call->tasks = least_of(call->tasks, allowed / call->task_bytes + 1);
        call->scratch_bytes = call->tasks * call->task_bytes;
        return;
    }
    const int output = output_of(call);
    call->in_output = plan->step[output] == kernels->bytes &&
                      opdock_type_size(plan->arg[output]->type) == kernels->bytes &&
                      !(call->within_rows && plan->kth >= 0);
    call->task_bytes =
        call->in_output ? 0 : round_to_lines(plan->length * kernels->bytes) + TASK_GAP;
    call->scratch_bytes = call->task_bytes * (call->within_rows ? 1 : call->tasks);
}

void call_store(const struct call *call, const struct sort_keys *encoding, char *const *row,
                int64_t place, const void *words, int64_t count) {
    const int64_t step = call->plan.step[output_of(call)];
    char *to = row[output_of(call)] + place * step;
    if (encoding->indexed)
        encoding->kernels->store_positions(to, step, call->plan.index_bytes,
                                           encoding->packing.index_bits, words, count);
    else
        encoding->kernels->store_values(to, step, &encoding->source, words, count);
}

static char *scratch_of(const struct call *call, int64_t task) {
    return (char *)call->job->scratch + task * call->task_bytes;
}

static void order_row(const struct call *call, char *const *row, int64_t task) {
    const opdock_selection *plan = &call->plan;
    void *words = call->in_output ? row[output_of(call)] : scratch_of(call, task);
    struct sort_keys encoding = call->encoding;
    encoding.source.at = row[OPDOCK_ROW_X];
    sort_keys_fit(&encoding, plan->length);
    bool unstable = false;
    if (call->within_rows && plan->kth >= 0) {
        long_partition(call, &encoding, row, words);
    } else if (call->within_rows) {
        unstable = long_sort(call, &encoding, row, words);
    } else {
        unstable = sort_keys_load(&encoding, words, 0, plan->length) && plan->kth < 0;
        if (plan->kth < 0)
            sort_keys_sort(&encoding, words, plan->length, plan->length);
        else
            sort_keys_select(&encoding, words, plan->length, plan->kth);
        call_store(call, &encoding, row, 0, words, plan->length);
    }
    if (unstable)
        restore_stability(&encoding.source, plan->length, row[OPDOCK_ROW_VALUES],
                          plan->step[OPDOCK_ROW_VALUES]);
}

struct shared_row {
    const struct call *call;
    const struct source *source;
    struct candidates lists[MAX_TASKS];
};

static void fill_share(void *argument, int64_t task) {
    struct shared_row *shared = argument;
    const struct call *call = shared->call;
    struct candidates list;
    place_list(call, &list, scratch_of(call, task));
    candidates_fill(&list, shared->source, share_start(call->plan.length, call->tasks, task),
                    share_start(call->plan.length, call->tasks, task + 1));
    shared->lists[task] = list;
}

__attribute__((noinline)) static const int64_t *parallel_topk(const struct call *call,
                                                              const struct source *source) {
    struct shared_row shared;
    shared.call = call;
    shared.source = source;
    opdock_cpu_of(call->job)->parallel_for(call->job, call->tasks, fill_share, &shared);
    for (int64_t task = 1; task < call->tasks; task++)
        candidates_merge(&shared.lists[0], &shared.lists[task]);
    return candidates_rank(&shared.lists[0]);
}

static void topk_row(const struct call *call, char *const *row, struct candidates *list) {
    const int64_t length = call->plan.length;
    const int64_t kept = call->plan.kept;
    const int64_t value_step = call->plan.step[OPDOCK_ROW_VALUES];
    const int64_t index_step = call->plan.step[OPDOCK_ROW_INDICES];
    const int index_bytes = call->plan.index_bytes;
    char *values = row[OPDOCK_ROW_VALUES];
    char *indices = row[OPDOCK_ROW_INDICES];
    struct source source = call->encoding.source;
    source.at = row[OPDOCK_ROW_X];
    const int64_t *best =
        call->within_rows ? parallel_topk(call, &source) : topk_of_row(list, &source, length);
    for (int64_t i = 0; i < kept; i++) {
        write_bits(values + i * value_step, source.width,
                   read_bits(source.at + best[i] * source.step, source.width));
        write_bits(indices + i * index_step, index_bytes, (uint64_t)best[i]);
    }
}

static void run_rows(void *argument, int64_t task) {
    const struct call *call = argument;
    const int64_t parts = call->within_rows ? 1 : call->tasks;
    const int64_t end = share_start(call->plan.rows.count, parts, task + 1);
    if (call->batched) {
        short_rows(call, share_start(call->plan.rows.count, parts, task), end);
        return;
    }
    struct candidates list;
    if (is_topk(call))
        place_list(call, &list, scratch_of(call, task));
    for (int64_t index = share_start(call->plan.rows.count, parts, task); index < end; index++) {
        char *row[OPDOCK_ROW_OPERANDS];
        opdock_selection_row(&call->plan, index, row);
        if (is_topk(call))
            topk_row(call, row, &list);
        else
            order_row(call, row, task);
    }
}

void call_run(const struct call *call) {
    if (call->within_rows)
        run_rows((void *)call, 0);
    else
        opdock_cpu_of(call->job)->parallel_for(call->job, call->tasks, run_rows, (void *)call);
}
