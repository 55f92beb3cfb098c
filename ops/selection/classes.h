/* The classes that selection calls are routed by. */
#ifndef OPDOCK_SELECTION_CLASSES_H
#define OPDOCK_SELECTION_CLASSES_H

#include <opdock/sdk/selection.h>

/* A class is (k * LENGTHS + length) * COUNTS + count, of buckets of topk's k, of the rows' length
 * and of their number. The other ops have the first bucket of k alone. */
enum { SELECTION_KS = 7, SELECTION_LENGTHS = 18, SELECTION_COUNTS = 5 };
enum { SORT_CLASSES = SELECTION_LENGTHS * SELECTION_COUNTS };
enum { TOPK_CLASSES = SELECTION_KS * SORT_CLASSES };

uint32_t selection_class(const opdock_job *job, opdock_selection_op op);
void selection_typical(opdock_selection_op op, uint32_t class_index, const char *dtype, char *text,
                       size_t capacity);

#endif
