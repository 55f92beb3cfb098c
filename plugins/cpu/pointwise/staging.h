/* Memory for the tasks' staging buffers, which are too large for a small thread's stack. Each
 * calling thread keeps one allocation between its calls, so pointwise ops need no scratch and
 * seldom allocate. */
#ifndef OPDOCK_CPU_STAGING_H
#define OPDOCK_CPU_STAGING_H

#include <opdock/plugin.h>

/* Each task's share is a multiple of this, so that no prefetcher takes the next task's cache
 * lines. */
enum { STAGE_ALIGNMENT = 4096 };

/* The caller has sole use of the memory until it releases it. */
opdock_status staging_acquire(const opdock_job *job, size_t bytes, void **stages);
void staging_release(void *stages);

#endif
