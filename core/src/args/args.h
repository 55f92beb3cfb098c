/* The arguments of a call: validating and classifying them, and their text form, the case. */
#ifndef OPDOCK_ARGS_H
#define OPDOCK_ARGS_H

#include "device/device.h"

#include <opdock/sdk/text.h>

/* The bytes that a tensor spans, counted from its first element. */
struct extent {
    int64_t low, high;
};

/* RUNNING needs every tensor and its data. PLANNING creates absent outputs and needs no data. */
enum intent { RUNNING, PLANNING };

enum { DEFAULT_WORKSPACE_BYTES = 64 << 20 };

/* The first member of an opdock_comm: what validation needs to know of a communicator. */
struct comm_base {
    opdock_device *device;
    opdock_group group;
};

/* The calls and temporaries of an implementation that has `calls`. See call/steps.c. */
struct steps {
    struct frame frame;
    const struct candidate *candidate;
    bool running;
    size_t shared_bytes;    /* the start of the scratch, which it and its calls use in turn */
    size_t temporary_bytes; /* made so far */
    size_t total_bytes;
    const char *refusal;  /* why one of its calls cannot run */
    opdock_text *listing; /* if not NULL, planning names each call here */
};

/* A call on its way from a host's values to an implementation. It lives on the caller's stack.
 * Validation fills it in, and call/ adds the scope, the route, the counter and the flags. */
struct call {
    opdock_job job;
    const opdock_op *op;
    uint32_t revision;
    opdock_type type; /* of the first tensor */
    bool empty;       /* there is nothing to run */
    bool opaque;      /* `spaces` is in use; set only for case_format and call_signature */
    uint32_t tensors; /* bit i: argument i is a tensor */
    uint32_t packed;  /* bit i: argument i is a packed weight */
    uint32_t depth;   /* how many calls it is made within */
    uint64_t types;   /* OPDOCK_TYPE_BIT of each tensor's type */
    const opdock_device *device;
    const opdock_scope *scope;
    const struct route *route;
    uint32_t class_index;
    const struct op_routes *table; /* that holds the route */
    opdock_comm *comm;             /* NULL unless the caller passed a communicator */
    opdock_group local_group;      /* the group of a collective that has no communicator */
    struct steps steps;
    opdock_packed made; /* what `infer` says of a packed output; in a plan, that output */
    opdock_arg args[OPDOCK_MAX_PARAMS];
    struct extent extents[OPDOCK_MAX_PARAMS];
    const void *spaces[OPDOCK_MAX_PARAMS]; /* the address spaces of opaque buffers */
    opdock_shape outputs[OPDOCK_MAX_OUTPUTS];
    opdock_tensor fresh[OPDOCK_MAX_PARAMS]; /* in a plan, tensors that were absent or had no data */
    int64_t flags[OPDOCK_MAX_FLAGS], driver_flags[OPDOCK_MAX_FLAGS]; /* with a scope's overrides */
    int64_t strides[OPDOCK_MAX_PARAMS][OPDOCK_MAX_RANK];             /* for tensors with none */
};

/* ---- validate.c ---- */

/* The caller sets the call's `depth`. With a NULL `device`, the tensors may be on any device. */
opdock_status call_validate(struct call *call, const opdock_device *device, const opdock_op *op,
                            const opdock_value *args, uint32_t count, enum intent intent);

/* Validates a call that no device is to run. */
static inline opdock_status call_validate_alone(struct call *call, const opdock_op *op,
                                                const opdock_value *args, uint32_t count,
                                                enum intent intent) {
    call->depth = 0;
    return call_validate(call, NULL, op, args, count, intent);
}

/* The op's and the parameter's, for a message about argument `index` of `call`. */
#define NAMES call->op->def.name, call->op->params[index].name

/* ---- tensor.c ---- */

/* The largest extent in elements. It leaves room to add two extents and a distance, in bytes. */
#define MAX_REACH (INT64_MAX / 64)

/* Reads argument `index`, whose value is a tensor. */
opdock_status call_read_tensor(struct call *call, uint32_t index, const opdock_device *device,
                               enum intent intent);

/* ---- fresh.c ---- */

opdock_status call_place_fresh(struct call *call, const opdock_device *device, uint32_t index,
                               uint32_t owner);
opdock_status call_place_all_fresh(struct call *call, const opdock_device *device,
                                   const opdock_value *args);

/* Returns an address beyond any real memory, 2^52 bytes from that of the next owner. */
static inline uintptr_t fresh_address(const struct call *call, uint32_t owner) {
    return (call->depth * OPDOCK_MAX_PARAMS + owner + 1) * (UINTPTR_MAX / 4096 + 1);
}

/* ---- packed.c ---- */

/* Reads argument `index`, whose value is a packed weight. */
opdock_status call_read_packed(struct call *call, uint32_t index, enum intent intent);
/* Checks a packed output against what the op infers, or in a plan makes it. */
opdock_status call_infer_packed(struct call *call, uint32_t index, enum intent intent);

/* ---- Classes ---- */

/* Sets the class of a valid call. */
static inline opdock_status call_classify(struct call *call) {
    const opdock_op_def *def = &call->op->def;
    call->class_index = def->classify ? def->classify(&call->job) : 0;
    if (call->class_index < def->class_count)
        return OPDOCK_OK;
    return FAIL(OPDOCK_ERROR_PLUGIN, "%s: the op gave class %u of %u", def->name, call->class_index,
                def->class_count);
}

/* ---- overlap.c ---- */

enum overlap { DISJOINT, OVERLAPPING, UNPROVEN };

enum overlap overlap_within(const opdock_arg *tensor);
/* `distance` is from the lowest byte of `a` to the highest byte of `b`. */
enum overlap overlap_between(const opdock_arg *a, const opdock_arg *b, int64_t distance);
/* Whether two views that start at one address visit the same elements in the same order. */
bool same_view(const opdock_arg *a, const opdock_arg *b);

/* ---- case_parse.c, case_format.c ---- */

#define CASE_SPACES " \t\r\n"

/* Parses the arguments of a case. On success `call` holds them, validated. */
opdock_status case_parse(const opdock_op *op, const char *text, struct call *call,
                         opdock_case **parsed);
/* The typical case of a class, without the op's name. */
struct typical {
    char text[256];
};
struct typical case_typical(const opdock_op *op, uint32_t class_index, opdock_type type);
/* Writes a call as a case, with the op's name. */
void case_format(opdock_text *text, const struct call *call);
/* Returns a hash of what case_format writes, except for scalars that are operands. */
uint64_t call_signature(const struct call *call);

#endif
