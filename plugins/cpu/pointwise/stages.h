/* Memory for the tasks' stages, which are too large for a small thread's stack. Each calling thread
 * keeps one buffer between its calls, so pointwise ops need no scratch and seldom allocate. */
#ifndef OPDOCK_CPU_STAGES_H
#define OPDOCK_CPU_STAGES_H

#include <opdock/plugin.h>

/* A task's part is a multiple of this, so that no prefetcher takes a line of the next task's. */
enum { STAGE_ALIGNMENT = 4096 };

/* The buffer is the caller's alone until it is returned. */
opdock_status stages_take(const opdock_job *job, size_t bytes, void **stages);
void stages_return(void *stages);

#endif
