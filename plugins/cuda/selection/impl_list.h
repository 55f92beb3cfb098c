/* Lists the implementations of each op that routes.tsv orders. impls.c registers them, and
 * emit_routes.c checks the table's names against them. */
#ifndef OPDOCK_CUDA_SELECTION_IMPL_LIST_H
#define OPDOCK_CUDA_SELECTION_IMPL_LIST_H

#include <opdock/sdk/selection.h>

/* LAUNCHER_ and an implementation's name in capitals. 0 pads an order that names only some. */
enum launcher_id {
    LAUNCHER_WARP = 1,
    LAUNCHER_NETWORK,
    LAUNCHER_BLOCK,
    LAUNCHER_SPLIT,
    LAUNCHER_RADIX,
    LAUNCHER_SORT,
    LAUNCHER_COUNT = LAUNCHER_SORT
};

/* Expands to F(the op's name, its opdock_selection_op, the implementation's name), with commas. */
#define SELECTION_IMPLS(F)                                                                         \
    F("topk", OPDOCK_TOPK, warp), F("topk", OPDOCK_TOPK, split),                                   \
        SELECTING_IMPLS(F, "topk", OPDOCK_TOPK),                                                   \
        SELECTING_IMPLS(F, "partition", OPDOCK_PARTITION),                                         \
        SELECTING_IMPLS(F, "argpartition", OPDOCK_ARGPARTITION),                                   \
        SORTING_IMPLS(F, "sort", OPDOCK_SORT), SORTING_IMPLS(F, "argsort", OPDOCK_ARGSORT)
#define SORTING_IMPLS(F, ...) F(__VA_ARGS__, network), F(__VA_ARGS__, block), F(__VA_ARGS__, sort)
#define SELECTING_IMPLS(F, ...) SORTING_IMPLS(F, __VA_ARGS__), F(__VA_ARGS__, radix)

#endif
