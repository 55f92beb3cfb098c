/* Copies rows between strides and dtypes. A copy that changes both goes through a small buffer. */
#include "strided.h"

#include "pointwise/strided_copy.h"

#include <string.h>

static void copy_alike(struct strided to, struct strided from, int64_t count) {
    if (to.stride == from.stride)
        memcpy(to.at, from.at, (size_t)(count * to.stride));
    else
        copy_strided((struct grid){to.at, 0, to.stride}, (struct grid){from.at, 0, from.stride},
                     opdock_type_size(to.type), 1, count);
}

static void copy_staged(const struct isa *isa, struct strided to, struct strided from,
                        int64_t count) {
    enum { BATCH = 128 };
    uint64_t stage[BATCH];
    const struct strided staged = contiguous(stage, is_contiguous(to) ? from.type : to.type);
    for (int64_t done = 0; done < count; done += BATCH) {
        const int64_t batch = least_of(BATCH, count - done);
        strided_copy(isa, staged, strided_from(from, done), batch);
        strided_copy(isa, strided_from(to, done), staged, batch);
    }
}

void strided_copy(const struct isa *isa, struct strided to, struct strided from, int64_t count) {
    if (count <= 0)
        return;
    if (to.type == from.type)
        copy_alike(to, from, count);
    else if (is_contiguous(to) && is_contiguous(from))
        isa->convert(to.at, to.type, from.at, from.type, count);
    else
        copy_staged(isa, to, from, count);
}
