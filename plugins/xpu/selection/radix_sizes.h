/* The sizes of what radix.cl keeps in local memory. */
#ifndef OPDOCK_XPU_SELECTION_RADIX_SIZES_H
#define OPDOCK_XPU_SELECTION_RADIX_SIZES_H

/* The work-items' best keys are folded into at most MAX_FOLDS, and all else is in proportion. */
enum { MAX_FOLDS = 256, LIST_PER_FOLD = 10, BINS_PER_FOLD = 4 };
enum { SORTED_PER_FOLD = 8 }; /* for topk, whose list also takes some entries past the last */

#endif
