/* Joins implementation tables once, from any thread. */
#include <opdock/sdk/tables.h>

#include <sched.h>

enum { UNTOUCHED, JOINING, JOINED, TOO_MANY };

static int join(opdock_joined_impls *joined, const opdock_impl *const *const *tables) {
    size_t count = 0;
    for (; *tables; tables++) {
        for (const opdock_impl *const *impl = *tables; *impl; impl++) {
            if (count + 1 == sizeof joined->all / sizeof(void *))
                return TOO_MANY;
            joined->all[count++] = *impl;
        }
    }
    return JOINED;
}

opdock_status opdock_join_impls(const opdock_host *host, opdock_joined_impls *joined,
                                const opdock_impl *const *const *tables) {
    if (__sync_bool_compare_and_swap(&joined->state, UNTOUCHED, JOINING))
        __atomic_store_n(&joined->state, join(joined, tables), __ATOMIC_RELEASE);
    while (__atomic_load_n(&joined->state, __ATOMIC_ACQUIRE) == JOINING)
        sched_yield();
    if (__atomic_load_n(&joined->state, __ATOMIC_ACQUIRE) == TOO_MANY)
        return host->fail(OPDOCK_ERROR_PLUGIN, "it has too many implementations to join");
    return OPDOCK_OK;
}
