/* Attention as a graph of cuDNN's operations, in the pattern that its fused engines match. */
#ifndef OPDOCK_CUDNN_GRAPH_H
#define OPDOCK_CUDNN_GRAPH_H

#include "descriptors.h"

/* What a run is given. A tensor's id in the graph is its position here plus 1. The last four are
 * scalars on the host, and a graph has only as many as its masking needs. */
enum { Q, K, V, OUT, SCALE, HIDDEN, KEY_COUNT, QUERY_COUNT, ARGUMENTS, TENSORS = SCALE };
enum { BATCH, HEAD, ROW, COLUMN, AXES };
enum { UNMASKED, TOP_LEFT, BOTTOM_RIGHT };

/* All that a graph depends on. It has no padding, so it can be compared as bytes. */
struct problem {
    int64_t shapes[TENSORS][AXES], strides[TENSORS][AXES]; /* in elements */
    int32_t ordinal, masking;
    int64_t type; /* a cudnnDataType_t */
};

static inline int argument_count(const struct problem *problem) {
    return problem->masking == UNMASKED   ? HIDDEN
           : problem->masking == TOP_LEFT ? KEY_COUNT
                                          : ARGUMENTS;
}

descriptor attention_graph(struct builder *builder, cudnnHandle_t handle,
                           const struct problem *problem);

#endif
