#include "common/packer.h"

#include <stdlib.h>
#include <string.h>

/* Returns -1 if the op has no packed output. */
static int packed_output(const opdock_op *op) {
    const opdock_op_info *info = opdock_op_describe(op);
    for (uint32_t i = 0; i < info->param_count; i++)
        if (info->params[i]->role == OPDOCK_OUTPUT &&
            info->params[i]->takes == OPDOCK_TAKES(OPDOCK_TAG_PACKED))
            return (int)i;
    return -1;
}

bool op_packs(const opdock_op *op) {
    return packed_output(op) >= 0;
}

bool skips_packing(const opdock_case *parsed, const char *case_text) {
    if (op_packs(parsed->op))
        print_error(EXIT_DONE, "%s is left out; write it as %s in a call that reads its result",
                    case_text, parsed->args[packed_output(parsed->op)].as.packed->origin);
    return op_packs(parsed->op);
}

opdock_status packed_describe(opdock_device *device, const opdock_case *maker,
                              const opdock_scope **scope, opdock_packed *packed) {
    const opdock_options options = {.size = sizeof options, .scope = *scope};
    opdock_plan plan = {.size = sizeof plan};
    const opdock_status status =
        opdock_query(device, maker->op, maker->args, maker->count, &options, &plan);
    if (status == OPDOCK_ERROR_UNSUPPORTED && *scope) {
        *scope = NULL;
        return packed_describe(device, maker, scope, packed);
    }
    *packed = plan.packed;
    return status;
}

opdock_status query_with_formats(opdock_device *device, const opdock_case *parsed,
                                 const opdock_value *args, const opdock_scope *scope,
                                 opdock_plan *plan) {
    const opdock_options options = {.size = sizeof options, .scope = scope};
    opdock_value described[OPDOCK_MAX_PARAMS];
    opdock_packed packed[OPDOCK_MAX_PARAMS];
    opdock_status status = OPDOCK_OK;
    for (uint32_t i = 0; i < parsed->count && status == OPDOCK_OK; i++) {
        const opdock_scope *packing = scope;
        described[i] = parsed->makers[i] ? opdock_packed_value(&packed[i]) : args[i];
        if (parsed->makers[i])
            status = packed_describe(device, parsed->makers[i], &packing, &packed[i]);
    }
    plan->size = sizeof *plan;
    return status == OPDOCK_OK
               ? opdock_query(device, parsed->op, described, parsed->count, &options, plan)
               : status;
}

/* Leaves the source in `*host`, which the caller frees, and copies it to the device. */
static opdock_status make_source(struct packer *packer, uint32_t index, opdock_purpose purpose,
                                 uint64_t seed, void **host) {
    const opdock_case *maker = packer->maker;
    const size_t bytes = maker->bytes[index];
    opdock_tensor *tensor = &packer->tensors[index];
    *tensor = maker->tensors[index];
    tensor->device = opdock_device_describe(packer->device)->place;
    packer->args[index] = opdock_tensor_value(tensor);
    *host = must(malloc(bytes));
    opdock_status status =
        opdock_fill_input(maker->op, maker->args, maker->count, index, purpose, seed, *host,
                          (int64_t)bytes / (tensor->dtype.bits / 8));
    if (status == OPDOCK_OK)
        status = opdock_allocate(packer->device, bytes, &tensor->data);
    return status == OPDOCK_OK ? opdock_transfer(packer->device, OPDOCK_TO_DEVICE, tensor->data, 0,
                                                 *host, bytes, NULL)
                               : status;
}

static opdock_status pack_for_reference(struct packer *packer, void *const *sources) {
    const opdock_case *maker = packer->maker;
    opdock_value args[OPDOCK_MAX_PARAMS];
    opdock_tensor tensors[OPDOCK_MAX_PARAMS];
    for (uint32_t i = 0; i < maker->count; i++) {
        tensors[i] = maker->tensors[i];
        tensors[i].data = sources[i];
        args[i] = sources[i] ? opdock_tensor_value(&tensors[i]) : maker->args[i];
    }
    packer->reference = *maker->args[packer->output].as.packed;
    packer->reference.data = must(malloc((size_t)packer->reference.bytes + 1));
    args[packer->output] = opdock_packed_value(&packer->reference);
    return opdock_reference(maker->op, args, maker->count);
}

opdock_status packer_create(opdock_device *device, const opdock_case *maker, opdock_purpose purpose,
                            uint64_t seed, struct packer **packer) {
    struct packer *made = *packer = must(calloc(1, sizeof *made));
    void *sources[OPDOCK_MAX_PARAMS] = {0};
    opdock_status status = OPDOCK_OK;
    made->device = device;
    made->maker = maker;
    made->output = (uint32_t)packed_output(maker->op);
    for (uint32_t i = 0; i < maker->count && status == OPDOCK_OK; i++) {
        made->args[i] = maker->args[i];
        if (maker->args[i].tag == OPDOCK_TAG_TENSOR)
            status = make_source(made, i, purpose, seed, &sources[i]);
    }
    if (status == OPDOCK_OK && purpose == OPDOCK_FOR_CHECK)
        status = pack_for_reference(made, sources);
    for (uint32_t i = 0; i < maker->count; i++)
        free(sources[i]);
    return status;
}

opdock_status packer_run(const struct packer *packer, const opdock_scope *scope,
                         const opdock_packed *packed) {
    const opdock_options options = {.size = sizeof options, .scope = scope};
    opdock_value args[OPDOCK_MAX_PARAMS];
    memcpy(args, packer->args, sizeof args);
    args[packer->output] = opdock_packed_value(packed);
    const opdock_status status =
        opdock_call(packer->device, packer->maker->op, args, packer->maker->count, &options);
    return status == OPDOCK_OK ? opdock_synchronize(packer->device, NULL) : status;
}

void packer_destroy(struct packer *packer) {
    for (size_t i = 0; packer && i < OPDOCK_MAX_PARAMS; i++)
        opdock_release(packer->device, packer->tensors[i].data);
    if (packer)
        free(packer->reference.data);
    free(packer);
}
