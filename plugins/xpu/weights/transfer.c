/* Launches the kernels that move a tensor into a packed weight, or out of one: see transfer.cl. */
#include "launch.h"

#include <opdock/sdk/linear.h>

struct transfer_args transfer_of(const opdock_arg *packed, const opdock_arg *tensor) {
    const opdock_weight shape = opdock_weight_of(packed);
    return (struct transfer_args){.weight = weight_of(packed),
                                  .packed_start = offset_of(packed),
                                  .tensor = view_of(tensor),
                                  .matrix_stride = stride_from_end(tensor, 3),
                                  .row_stride = stride_from_end(tensor, 2),
                                  .matrices = shape.matrices,
                                  .rows = shape.rows,
                                  .length = tensor->shape[tensor->ndim - 1]};
}

opdock_status launch_transfer(const opdock_job *job, struct launch launch,
                              struct transfer_args args, int64_t row_items) {
    args.row_items = row_items;
    launch.groups = divide_up(args.matrices * args.rows * row_items, launch.variant.group_size);
    launch.args = &args;
    launch.args_bytes = sizeof args;
    return launch_in_batches(job, launch, &args.first);
}
