/* linear with ids, and moe, on the cpu.
 *
 * A place is an index into `ids`. The places are sorted by expert and cut into groups. Each group
 * is then a call of linear on one matrix, which reads and writes the rows of its places where they
 * lie. So only the chosen experts are read, and each group gets the method that suits its size.
 *
 * Tasks share the groups' columns as they share one call's tiles. A task plans a group, and
 * prepares its x, in scratch of its own. The groups do not depend on the threads, so nor do the
 * bits. */
#ifndef OPDOCK_CPU_EXPERTS_H
#define OPDOCK_CPU_EXPERTS_H

#include "linear/plan.h"

struct group {
    int64_t expert, first, count; /* `first` indexes the sorted places */
};

struct grouping {
    int64_t *places; /* by expert, and then ascending. Those whose id is out of range come last */
    int64_t in_range, place_count;
    struct group *groups;
    int64_t count, largest;
};

/* ---- grouping.c ---- */

/* Both take a call of linear with ids. */
int64_t grouping_bytes(const opdock_linear_call *call);
struct grouping group_by_expert(const opdock_linear_call *call, char *scratch);

/* ---- products.c ---- */

struct grouped_plan {
    int64_t tasks, task_bytes, scratch_bytes;
};

struct grouped_plan plan_groups(const opdock_job *job, const opdock_linear_call *call);
/* Leaves the rows whose id is out of range as they are. */
void multiply_groups(const opdock_job *job, const opdock_linear_call *call,
                     const struct grouping *grouping, char *scratch);

/* Returns NULL, or why it cannot run the call. */
const char *stack_refusal(const opdock_linear_call *call);
const char *linear_ids_accepts(const opdock_job *job, size_t *scratch_bytes);
void linear_ids_run(const opdock_job *job);

/* ---- moe.c ---- */

const char *experts_accepts(const opdock_job *job, size_t *scratch_bytes);
opdock_status experts_run(const opdock_job *job);

#endif
