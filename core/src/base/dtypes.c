/* The traits of the element types, for code whose headers may be older than the library. */
#include "base/base.h"

#include <pthread.h>
#include <string.h>

static opdock_type_info infos[OPDOCK_TYPE_END];

static void describe_all(void) {
    for (opdock_type type = OPDOCK_BOOL; type < OPDOCK_TYPE_END; type++)
        infos[type] = (opdock_type_info){sizeof *infos, opdock_dtype_of(type),
                                         opdock_type_name(type), opdock_type_size(type)};
}

const opdock_type_info *opdock_type_describe(opdock_type type) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, describe_all);
    return (uint32_t)type < OPDOCK_TYPE_END && type != OPDOCK_TYPE_COUNT ? &infos[type] : NULL;
}

opdock_type type_named(const char *name) {
    for (opdock_type type = OPDOCK_BOOL; type < OPDOCK_TYPE_END; type++)
        if (strcmp(opdock_type_name(type), name) == 0)
            return type;
    return OPDOCK_TYPE_COUNT;
}
