/* For a plugin whose op families each have a table of implementations. */
#ifndef OPDOCK_SDK_TABLES_H
#define OPDOCK_SDK_TABLES_H

#include <opdock/plugin.h>

/* Writes the tables one after another into `all`, which has `capacity` slots and then ends in NULL.
 * `tables` ends in NULL too. False if they do not fit. */
static inline bool opdock_join_impls(const opdock_impl **all, size_t capacity,
                                     const opdock_impl *const *const *tables) {
    size_t count = 0;
    for (; *tables; tables++)
        for (const opdock_impl *const *impl = *tables; *impl && count < capacity; impl++)
            all[count++] = *impl;
    if (count < capacity)
        all[count] = NULL;
    return count < capacity;
}

#endif
