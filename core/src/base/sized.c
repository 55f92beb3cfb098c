/* Copies the structs of the ABI that start with their size. */
#include "base/base.h"

#include <string.h>

void copy_sized(void *ours, size_t our_size, const void *theirs) {
    uint32_t their_size = 0;
    memcpy(&their_size, theirs, sizeof their_size);
    memset(ours, 0, our_size);
    memcpy(ours, theirs, their_size < our_size ? their_size : our_size);
}
