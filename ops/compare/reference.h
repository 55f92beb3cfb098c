#ifndef OPDOCK_COMPARE_REFERENCE_H
#define OPDOCK_COMPARE_REFERENCE_H

#include <opdock/plugin.h>

/* The job's `data` points to an opdock_pointwise_op. */
opdock_status compare_reference(const opdock_job *job);

#endif
