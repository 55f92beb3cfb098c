/* What the host tells the Hopper kernel beyond work.h. */
#ifndef OPDOCK_CUDA_ATTENTION_HOPPER_H
#define OPDOCK_CUDA_ATTENTION_HOPPER_H

#include "work.h"

#include <cuda.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { HOPPER_MOST_FEATURES = 128, BOX_ELEMENTS = 64, OUT_BOX_LINES = 16 };
enum { MAP_Q, MAP_K, MAP_V, MAP_OUT, MAPS };

/* Here a block of rows is of one query head, so the cut's `blocks` are those of one, and its
 * `groups` are the items of work. */
struct hopper_work {
    CUtensorMap maps[MAPS]; /* by element, line, head and batch entry */
    struct attention_work work;
    int32_t last_head[MAPS], last_batch[MAPS]; /* 0 along an axis that broadcasts */
    uint32_t section_heads; /* query heads that are worked on together, as their keys fit in L2 */
    uint32_t *taken;        /* counts items from 0; NULL if all take equally long */
};

#ifdef __cplusplus
}
#endif
#endif
