/* What `opdock check` needs: an op's functions to fill inputs, run the reference and verify. */
#include "inspect/inspect.h"

#include <stdlib.h>

#define OP_LACKS(op, what) FAIL(OPDOCK_ERROR_UNSUPPORTED, "%s has no %s", (op)->def.name, what)

opdock_status opdock_fill(const opdock_op *op, uint32_t param, opdock_purpose purpose,
                          uint64_t seed, opdock_type type, void *elements, int64_t count) {
    NEED(op);
    NEED(elements);
    if (param >= op->info.param_count || !opdock_type_describe(type) ||
        !(op->def.types >> type & 1) || count < 0)
        return FAIL(OPDOCK_ERROR_VALUE, "opdock_fill: the parameter, type or count is invalid");
    if (!op->def.fill)
        return OP_LACKS(op, "fill, to make inputs with");
    op->def.fill(param, purpose, seed, type, elements, count);
    return OPDOCK_OK;
}

opdock_status opdock_fill_input(const opdock_op *op, const opdock_value *args, uint32_t count,
                                uint32_t param, opdock_purpose purpose, uint64_t seed,
                                void *elements, int64_t element_count) {
    NEED(elements);
    struct call call;
    TRY(call_validate_alone(&call, op, args, count, PLANNING));
    if (param >= OPDOCK_MAX_PARAMS || !(call.tensors >> param & 1) || element_count < 0)
        return FAIL(OPDOCK_ERROR_VALUE, "opdock_fill_input: the parameter or count is invalid");
    if (!(op->params[param].traits & OPDOCK_FITTED))
        return opdock_fill(op, param, purpose, seed, call.args[param].type, elements,
                           element_count);
    op->def.fill_fitted(&call.job, param, purpose, seed, elements, element_count);
    return OPDOCK_OK;
}

/* A call on host memory, or for a collective the calls of all its ranks. */
struct ranks {
    uint32_t count;
    struct call *calls;
    const opdock_arg **args;
};

static bool are_alike(const opdock_arg *a, const opdock_arg *b) {
    bool alike = a->type == b->type && a->ndim == b->ndim;
    for (int32_t axis = 0; alike && axis < a->ndim; axis++)
        alike = a->shape[axis] == b->shape[axis];
    return alike;
}

static opdock_status check_alike(const struct call *a, const struct call *b) {
    for (uint32_t i = 0; i < a->job.arg_count; i++)
        if (!are_alike(&a->args[i], &b->args[i]))
            return FAIL(OPDOCK_ERROR_VALUE, "%s: the calls differ in the dtype or shape of %s",
                        a->op->def.name, a->op->params[i].name);
    return OPDOCK_OK;
}

/* The caller frees `ranks`, even on failure. */
static opdock_status ranks_read(struct ranks *ranks, const opdock_op *op, const opdock_value *args,
                                uint32_t count) {
    NEED(op);
    NEED(args);
    const uint32_t each = op->collective ? op->info.param_count : count;
    if (!count || count % each)
        return FAIL(OPDOCK_ERROR_TYPE, "%s takes %u arguments%s, and got %u", op->def.name,
                    op->info.param_count, op->collective ? " for each rank" : "", count);
    ranks->count = count / each;
    ranks->calls = malloc(ranks->count * sizeof *ranks->calls);
    ranks->args = malloc(ranks->count * sizeof *ranks->args);
    if (!ranks->calls || !ranks->args)
        return OUT_OF_MEMORY();
    for (uint32_t rank = 0; rank < ranks->count; rank++) {
        struct call *call = &ranks->calls[rank];
        TRY(call_validate_alone(call, op, args + (size_t)rank * each, each, RUNNING));
        TRY(check_alike(call, ranks->calls));
        ranks->args[rank] = call->args;
        call->local_group = (opdock_group){.size = sizeof call->local_group,
                                           .rank = (int32_t)rank,
                                           .ranks = (int32_t)ranks->count,
                                           .args = ranks->args};
        call->job.group = op->collective ? &call->local_group : NULL;
    }
    return OPDOCK_OK;
}

static void ranks_free(struct ranks *ranks) {
    free(ranks->calls);
    free(ranks->args);
}

static opdock_status run_reference(const struct call *call) {
    const opdock_op *op = call->op;
    if (!op->def.reference)
        return OP_LACKS(op, "reference");
    opdock_status status = call->empty ? OPDOCK_OK : op->def.reference(&call->job);
    return status == OPDOCK_OK ? status : WRAP_FAILURE(status, "the reference of %s", op->def.name);
}

opdock_status opdock_reference(const opdock_op *op, const opdock_value *args, uint32_t count) {
    struct ranks ranks = {0};
    opdock_status status = ranks_read(&ranks, op, args, count);
    for (uint32_t rank = 0; rank < ranks.count && status == OPDOCK_OK; rank++)
        status = run_reference(&ranks.calls[rank]);
    ranks_free(&ranks);
    return status;
}

static opdock_status verify_outputs(const struct call *correct, const struct call *tested) {
    const opdock_op *op = correct->op;
    if (!op->def.verify)
        return OP_LACKS(op, "verify, to judge results with");
    TRY(check_alike(correct, tested));
    for (const uint8_t *index = op->outputs; index < op->outputs + op->output_count; index++) {
        const opdock_arg *got = &tested->args[*index];
        opdock_status status = got->count ? op->def.verify(&correct->job, *index, got) : OPDOCK_OK;
        if (status != OPDOCK_OK && op->collective)
            return WRAP_FAILURE(status, "%s of rank %d", op->params[*index].name,
                                correct->local_group.rank);
        if (status != OPDOCK_OK)
            return WRAP_FAILURE(status, "%s", op->params[*index].name);
    }
    return OPDOCK_OK;
}

opdock_status opdock_verify(const opdock_op *op, const opdock_value *expected,
                            const opdock_value *got, uint32_t count) {
    struct ranks correct = {0};
    struct ranks tested = {0};
    opdock_status status = ranks_read(&correct, op, expected, count);
    if (status == OPDOCK_OK)
        status = ranks_read(&tested, op, got, count);
    for (uint32_t rank = 0; rank < tested.count && status == OPDOCK_OK; rank++)
        status = verify_outputs(&correct.calls[rank], &tested.calls[rank]);
    ranks_free(&correct);
    ranks_free(&tested);
    return status;
}
