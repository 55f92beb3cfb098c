/* The arguments of the sample kernel. Strides are in bytes. */
#ifndef OPDOCK_XPU_SAMPLE_KERNEL_ARGS_H
#define OPDOCK_XPU_SAMPLE_KERNEL_ARGS_H

#ifndef __OPENCL_VERSION__
#include "runs/kernel_args.h"
#include "selection/radix_sizes.h"
#endif

struct sample_args {
    struct view out, logits, uniform;
    struct view temperatures, top_ks, top_ps, min_ps; /* each ABSENT if its number holds */
    int64_t row_stride;
    int64_t first; /* the index of this launch's first work-group */
    float temperature, top_p, min_p;
    float unit; /* the best logit's weight, a power of two */
    uint32_t top_k, length, id_bits;
    uint32_t parts, part_length; /* of a row in survey.cl; there are no parts without it */
    uint32_t unused;
};

#define FIND_BEST 0
#define BIN_LEVELS 1
#define BIN_IDS 2
enum { MAX_PARTS = 64, SURVEY_LIST = 4096, SURVEY_BINS = BINS_PER_FOLD * MAX_FOLDS };

/* What those passes leave in scratch, for a row. A bin has a low and a high word. */
struct survey {
    uint64_t window[4];         /* of the level that top_p ends in, as a struct window */
    uint64_t list[SURVEY_LIST]; /* its entries */
    float bests[MAX_PARTS];
    uint32_t levels[2][SURVEY_BINS];
    uint32_t ids[2][SURVEY_BINS]; /* the weights of the entries before the window */
    uint32_t listed, unused;      /* it also counts the entries that do not fit */
};

#endif
