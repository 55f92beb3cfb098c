/* Makes the packed inputs of a case. Each implementation gets them in its own format. */
#ifndef OPDOCK_TOOLS_PACKER_H
#define OPDOCK_TOOLS_PACKER_H

#include "common/common.h"

/* The call that makes one packed input, with its random sources on a device. */
struct packer {
    opdock_device *device;
    const opdock_case *maker;
    uint32_t output; /* its position */
    opdock_value args[OPDOCK_MAX_PARAMS];
    opdock_tensor tensors[OPDOCK_MAX_PARAMS];
    opdock_packed reference; /* for a check: the same weight in the reference's layout */
};

/* Whether the op's output is packed. Only an op that reads it can check it. */
bool op_packs(const opdock_op *op);
/* Says that a case of such an op is left out. Returns whether it is. */
bool skips_packing(const opdock_case *parsed, const char *case_text);

/* Describes the weight in the format of the scope's implementation, with no data. If that has none,
 * as composite/steps has not, routing chooses one, and `*scope` becomes NULL. */
opdock_status packed_describe(opdock_device *device, const opdock_case *maker,
                              const opdock_scope **scope, opdock_packed *packed);
/* opdock_query for `args`, those of the case, with each packed input described for the scope. */
opdock_status query_with_formats(opdock_device *device, const opdock_case *parsed,
                                 const opdock_value *args, const opdock_scope *scope,
                                 opdock_plan *plan);

/* Destroy `*packer` even if this fails. */
opdock_status packer_create(opdock_device *device, const opdock_case *maker, opdock_purpose purpose,
                            uint64_t seed, struct packer **packer);
/* Fills in a weight that packed_describe described, with the scope that it left, and waits. */
opdock_status packer_run(const struct packer *packer, const opdock_scope *scope,
                         const opdock_packed *packed);
void packer_destroy(struct packer *packer);

#endif
