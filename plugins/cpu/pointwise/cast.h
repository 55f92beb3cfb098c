/* Copies between dtypes, with optional non-temporal stores. */
#ifndef OPDOCK_CPU_CAST_H
#define OPDOCK_CPU_CAST_H

#include "isa.h"

/* Converts contiguous elements from types[1] to types[0]. With `stream`, whole cache lines use
 * non-temporal stores, and the source is prefetched `ahead` bytes early unless that is 0. */
void cast_run(const struct isa *isa, const opdock_type *types, char *to, const char *from,
              int64_t count, bool stream, int64_t ahead);

#endif
