/* Compares a plugin's copy of another vendor's op with the definition that is in use. */
#include "plugin/plugin.h"

#include <string.h>

opdock_op *op_carried(const struct plugin *plugin, const char *name) {
    for (uint32_t i = 0; i < plugin->op_count; i++)
        if (strcmp(plugin->ops[i].def.name, name) == 0)
            return &plugin->ops[i];
    return NULL;
}

/* A later revision may add choices at the end, and must then say which calls use them. */
static bool have_same_choices(const char *const *used, const char *const *own, bool may_add) {
    for (; own && *own; own++, used++)
        if (!used || !*used || strcmp(*own, *used) != 0)
            return false;
    return !used || !*used || may_add;
}

static const char *param_difference(const opdock_param *used, const opdock_param *own,
                                    bool has_revisions) {
    if (strcmp(used->name, own->name) != 0)
        return "name";
    if (used->role != own->role || ((used->traits ^ own->traits) & ~(uint64_t)OPDOCK_KEYWORD))
        return "role";
    if (used->takes != own->takes || used->since != own->since)
        return "type or revision";
    if (used->preset.tag != own->preset.tag || used->preset.as.u != own->preset.as.u)
        return "default";
    if (used->in_place != own->in_place)
        return "arguments that it may overwrite";
    return have_same_choices(used->choices, own->choices, has_revisions) ? NULL : "choices";
}

bool op_tables_agree(const opdock_op *used, const opdock_op *own, uint32_t revision) {
    for (uint32_t i = 0; i < own->info.param_count; i++) {
        const char *name = own->params[i].name;
        if (i == used->info.param_count)
            return FAIL(false, "it has the additional parameter \"%s\"", name);
        const char *difference =
            param_difference(&used->params[i], &own->params[i], used->def.revision != NULL);
        if (difference)
            return FAIL(false, "its parameter \"%s\" differs in the %s", name, difference);
    }
    for (uint32_t i = own->info.param_count; i < used->info.param_count; i++)
        if (used->params[i].since <= revision || used->params[i].role == OPDOCK_OUTPUT)
            return FAIL(false, "it lacks the parameter \"%s\"", used->params[i].name);
    return true;
}

/* What one definition makes of a call. */
struct inference {
    opdock_shape outputs[OPDOCK_MAX_OUTPUTS];
    opdock_packed packed;
};

static bool infer(const opdock_op *op, const opdock_job *call, struct inference *inferred) {
    opdock_job job = *call;
    job.arg_count = op->info.param_count;
    job.data = op->def.data;
    *inferred = (struct inference){.packed.size = sizeof inferred->packed};
    if (op->def.infer(&job, inferred->outputs) != OPDOCK_OK)
        return false;
    inferred->packed.bytes = inferred->outputs->shape[0];
    if (op->def.describe_packed)
        op->def.describe_packed(&job, &inferred->packed);
    return true;
}

static bool are_same_shape(int32_t ndim, const int64_t *a, const int64_t *b) {
    return (uint32_t)ndim <= OPDOCK_MAX_RANK && memcmp(a, b, (size_t)ndim * sizeof *a) == 0;
}

static bool are_same_weight(const opdock_packed *a, const opdock_packed *b) {
    const opdock_encoding *x = &a->encoding;
    const opdock_encoding *y = &b->encoding;
    return a->ndim == b->ndim && are_same_shape(a->ndim, a->shape, b->shape) &&
           x->value == y->value && x->bits == y->bits && x->group == y->group &&
           x->scale == y->scale && x->offset == y->offset && x->super_scale == y->super_scale &&
           x->super_offset == y->super_offset;
}

bool op_inferences_agree(const opdock_op *used, const opdock_op *own, const opdock_job *job) {
    struct inference a;
    struct inference b;
    if (!infer(used, job, &a) || !infer(own, job, &b))
        return false;
    for (uint32_t i = 0; i < own->output_count; i++) {
        const opdock_shape *x = &a.outputs[i];
        const opdock_shape *y = &b.outputs[i];
        if (x->type != y->type ||
            (x->type != OPDOCK_TYPE_COUNT &&
             (x->ndim != y->ndim || !are_same_shape(x->ndim, x->shape, y->shape))))
            return false;
    }
    return are_same_weight(&a.packed, &b.packed);
}
