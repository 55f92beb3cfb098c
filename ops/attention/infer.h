#ifndef OPDOCK_ATTENTION_INFER_H
#define OPDOCK_ATTENTION_INFER_H

#include <opdock/plugin.h>

opdock_status attention_infer(const opdock_job *job, opdock_shape *outputs);

#endif
