/* The Hopper kernel's arguments, which extend those of kernel_args.h. */
#ifndef OPDOCK_CUDA_ATTENTION_HOPPER_H
#define OPDOCK_CUDA_ATTENTION_HOPPER_H

#include "kernel_args.h"

#include <cuda.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { HOPPER_MAX_HEAD_DIM = 128, BOX_ELEMENTS = 64, OUT_BOX_LINES = 16 };
enum { MAP_Q, MAP_K, MAP_V, MAP_OUT, MAPS };

/* A block of rows belongs to one query head here, so cut.blocks counts the blocks of one head and
 * cut.groups counts the work items. */
struct hopper_args {
    CUtensorMap maps[MAPS]; /* axes: element, line, head, batch */
    struct attention_args base;
    int32_t last_head[MAPS], last_batch[MAPS]; /* 0 along an axis that broadcasts */
    /* How many query heads are worked on together, so that their keys stay in L2. */
    uint32_t section_heads;
    /* Hands out work items, from 0. NULL if all items take equally long. */
    uint32_t *item_counter;
};

#ifdef __cplusplus
}
#endif
#endif
