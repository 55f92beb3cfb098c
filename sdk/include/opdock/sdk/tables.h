/* Joins the implementation tables of a plugin's op families into one. */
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

/* Joins `tables`, a list that ends in NULL, on the first call from any thread. Fails if they do not
 * fit. */
opdock_status opdock_join_impls(const opdock_host *host, opdock_joined_impls *joined,
                                const opdock_impl *const *const *tables);

#ifdef __cplusplus
}
#endif
#endif
