#ifndef OPDOCK_CPU_CAST_H
#define OPDOCK_CPU_CAST_H

#include "isa.h"

/* Converts adjacent elements of types[1] to types[0]. With `stream`, whole cache lines pass the
 * caches, and the source is fetched `ahead` bytes early unless that is 0. */
void cast_run(const struct isa *isa, const opdock_type *types, char *to, const char *from,
              int64_t count, bool stream, int64_t ahead);

#endif
