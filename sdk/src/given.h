#ifndef OPDOCK_SDK_GIVEN_H
#define OPDOCK_SDK_GIVEN_H

#include <opdock/plugin.h>

/* NULL for an absent argument. */
static inline const opdock_arg *if_given(const opdock_arg *arg) {
    return arg->value.tag == OPDOCK_TAG_ABSENT ? NULL : arg;
}

#endif
