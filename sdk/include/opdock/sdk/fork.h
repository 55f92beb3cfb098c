/* Detects a fork, for a driver whose runtime does not survive one. This state belongs to the
 * process, so it is kept once for the plugin, and not per device. */
#ifndef OPDOCK_SDK_FORK_H
#define OPDOCK_SDK_FORK_H

#include <opdock/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Call it before each use of the runtime. It fails in a child of a process that had called it. */
opdock_status opdock_refuse_forked(const opdock_host *host, const char *runtime);

#ifdef __cplusplus
}
#endif
#endif
