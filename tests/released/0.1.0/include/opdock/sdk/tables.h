/* For a plugin whose op families each have a table of implementations. */
#ifndef OPDOCK_SDK_TABLES_H
#define OPDOCK_SDK_TABLES_H

#include <opdock/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Starts as all zeros, and must last as long as the process. */
typedef struct opdock_joined_impls {
    int state;
    const opdock_impl *all[512];
} opdock_joined_impls;

/* Makes one table of `tables`, which ends in NULL, at the first call from any thread. Fails if they
 * do not fit. */
opdock_status opdock_join_impls(const opdock_host *host, opdock_joined_impls *joined,
                                const opdock_impl *const *const *tables);

#ifdef __cplusplus
}
#endif
#endif
