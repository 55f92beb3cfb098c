/* The Hopper kernel's arguments, which extend those of kernel_args.h. */
#ifndef OPDOCK_CUDA_ATTENTION_HOPPER_H
#define OPDOCK_CUDA_ATTENTION_HOPPER_H

#include "kernel_args.h"

#include <cuda.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Up to this head dimension, V may be transposed, and TMA writes the output. */
enum { HOPPER_NARROW = 128 };
enum { BOX_ELEMENTS = 64, OUT_BOX_LINES = 16 };
enum { MAP_Q, MAP_K, MAP_V, MAP_OUT, MAPS };

/* A block of rows belongs to one query head here, so cut.blocks counts the blocks of one head and
 * cut.groups counts the work items. */
struct hopper_args {
    CUtensorMap maps[MAPS]; /* axes: element, line, head, and batch or page */
    struct attention_args base;
    int32_t last_head[MAPS], last_batch[MAPS]; /* 0 along an axis that broadcasts */
    int32_t box_keys;                          /* divides both a tile and a page */
    /* Heads are worked on together while their keys add up to this, so that those stay in L2. */
    uint32_t section_keys;
    uint32_t zero; /* that the compiler cannot see through */
    /* Hands out work items, from 0. NULL if all items take equally long. */
    uint32_t *item_counter;
};

#ifdef __cplusplus
}
#endif
#endif
