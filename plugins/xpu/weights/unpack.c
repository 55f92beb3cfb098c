/* Launches unpack: see unpack.cl. */
#include "launch.h"

#include "weights_kernel_args_h.h"
#include "weights_transfer_cl.h"
#include "weights_unpack_cl.h"

#include <opdock/positions.h>

static const char *const settings[] = {WEIGHT_SETTINGS, NULL};
static const char *const sources[] = {weights_kernel_args_h, weights_transfer_cl, weights_unpack_cl,
                                      NULL};
static const struct kernel_def def = {"unpack", settings, sources, add_weight_sources};

opdock_status unpack_run(const opdock_job *job, bool shrunk, const void *user) {
    const opdock_arg *packed = &job->args[OPDOCK_UNPACK_PACKED];
    const opdock_arg *out = &job->args[OPDOCK_UNPACK_OUT];
    const struct transfer_args args = transfer_of(packed, out);
    const bool wide = out->type == OPDOCK_F64 || holds_f64(&args.weight);
    const struct launch launch = {
        .variant = untyped_variant(&def, group_size_from_flag(job, FLAG_ROW_GROUP), wide),
        .buffer_count = 2,
        .written = 1U << 1,
        .buffers = {buffer_of(packed), buffer_of(out)}};
    (void)shrunk, (void)user;
    return launch_transfer(job, launch, args, divide_up(args.length, RUN));
}
