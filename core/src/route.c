/* Builds a device's routes: for each op, dtype and class, the candidates in order, with flags. */
#include "call.h"

#include <stdlib.h>
#include <string.h>

/* A `use` that cannot be met is an error, unless the config itself denies what it names. */
static opdock_status check_use(const opdock_device *device, const struct node *use) {
    const opdock_context *context = device->context;
    if (config_denies(context, use->text))
        return OPDOCK_OK;
    struct hint hint = {.wrong = use->text};
    const struct impl *reference = &context->ops->reference;
    if ((device->info.traits & OPDOCK_HOST_MEMORY) && has_stem(reference->name, use->text, '/'))
        return OPDOCK_OK;
    const struct plugin *plugin = plugin_find(context, use->text);
    const char *reason = plugin ? plugin->reason : NULL;
    EACH (const struct attachment, attachment, device->attachments) {
        if (attachment->refusal && attachment->plugin == plugin)
            reason = attachment->refusal;
        EACH (const struct impl, impl, attachment->refusal ? NULL : attachment->plugin->impls) {
            if (strcmp(impl->def.kind, device->info.kind) != 0)
                continue;
            if (has_stem(impl->name, use->text, '/'))
                return OPDOCK_OK;
            hint_offer(&hint, impl->name);
        }
    }
    return FAIL_AT(use, "cannot use \"%s\", which is not loaded for %s%s%s", use->text,
                   device->info.name, reason ? ": " : "", reason ? reason : hint.text);
}

static struct candidate candidate_of(const opdock_device *device,
                                     const struct attachment *attachment, const struct impl *impl) {
    struct candidate candidate = {
        .impl = impl, .state = attachment->state, .reason = attachment->refusal};
    if (nodes_contain(device->context->config.deny, impl->name)) {
        candidate.standing = DENIED;
        candidate.reason = "the config denies it";
        return candidate;
    }
    if (!candidate.reason && impl->def.available) {
        int64_t flags[OPDOCK_MAX_FLAGS];
        flags_resolve(impl->plugin, device, NULL, OPDOCK_TYPE_COUNT, flags, NULL);
        opdock_job job = device_job(device);
        job.data = impl->def.data;
        job.state = attachment->state;
        job.flags = flags;
        candidate.reason = impl->def.available(&job);
    }
    candidate.standing = candidate.reason ? UNAVAILABLE : ROUTED;
    return candidate;
}

/* Counts the op's candidates, and writes them too unless `all` is NULL. */
static uint32_t gather(const opdock_device *device, const opdock_op *op, struct candidate *all) {
    uint32_t count = 0;
    EACH (const struct attachment, attachment, device->attachments) {
        EACH (const struct impl, impl, attachment->plugin->impls) {
            if (strcmp(impl->def.op, op->def.name) != 0 ||
                strcmp(impl->def.kind, device->info.kind) != 0)
                continue;
            if (all)
                all[count] = candidate_of(device, attachment, impl);
            count++;
        }
    }
    if (!op->def.reference || op->collective || !(device->info.traits & OPDOCK_HOST_MEMORY))
        return count;
    if (all)
        all[count] = (struct candidate){
            .impl = &op->reference, .standing = ON_REQUEST, .reason = "runs only when named"};
    return count + 1;
}

static const int64_t *new_flags(const struct plugin *plugin, const opdock_device *device,
                                const opdock_op *op, opdock_type type) {
    int64_t *values = arena_array(&device->context->arena, plugin->flag_count, sizeof *values);
    if (values)
        flags_resolve(plugin, device, op, type, values, NULL);
    return values;
}

/* Settings that name what is denied or absent do not hide earlier ones. */
static void apply_rules(const opdock_device *device, const opdock_op *op, opdock_type type,
                        struct route *route) {
    const opdock_context *context = device->context;
    struct nodes prefer = {0};
    EACH (const struct rule, rule, context->config.rules) {
        if (!rule_matches(rule, device, op, type))
            continue;
        if (rule->use && !config_denies(context, rule->use->text))
            route->use = rule->use;
        for (size_t p = 0; p < rule->prefer.count; p++)
            for (uint32_t i = 0; i < route->count; i++)
                if (route->candidates[i].standing < DENIED &&
                    has_stem(route->candidates[i].impl->name, rule->prefer.items[p]->text, '/'))
                    prefer = rule->prefer;
    }
    route->prefer = prefer.count ? prefer.items[0] : NULL;
    for (uint32_t i = 0; i < route->count; i++) {
        struct candidate *candidate = &route->candidates[i];
        const char *name = candidate->impl->name;
        candidate->preference = UINT32_MAX;
        if (candidate->standing >= DENIED)
            continue;
        for (size_t p = prefer.count; p-- > 0;)
            if (has_stem(name, prefer.items[p]->text, '/'))
                candidate->preference = (uint32_t)p;
        if (route->use ? has_stem(name, route->use->text, '/')
                       : candidate->preference != UINT32_MAX) {
            candidate->standing = ROUTED;
            candidate->reason = NULL;
        } else if (route->use && candidate->standing == ROUTED) {
            candidate->standing = EXCLUDED;
            candidate->reason = "the config uses another";
        }
        route->routed += candidate->standing == ROUTED;
        route->nameable++;
    }
}

/* A class with no valid typical case, as for a dtype that the op refuses, keeps priorities of 0. */
static opdock_status ask_priorities(const opdock_device *device, const opdock_op *op,
                                    const char *typical, struct route *route) {
    struct call call;
    opdock_case *parsed = NULL;
    opdock_status status = case_parse(op, typical, &call, &parsed);
    if (status != OPDOCK_OK)
        return status == OPDOCK_ERROR_MEMORY ? status : OPDOCK_OK;
    call.job.native = device->opened.native;
    call.job.driver_flags = route->driver_flags;
    for (uint32_t i = 0; i < route->count; i++) {
        struct candidate *candidate = &route->candidates[i];
        if (candidate->standing >= DENIED || !candidate->impl->def.priority)
            continue;
        call.job.data = candidate->impl->def.data;
        call.job.state = candidate->state;
        call.job.flags = candidate->flags;
        candidate->priority = candidate->impl->def.priority(&call.job);
    }
    opdock_case_free(parsed);
    return OPDOCK_OK;
}

static int by_rank(const void *left, const void *right) {
    const struct candidate *a = left;
    const struct candidate *b = right;
    if (a->standing != b->standing)
        return a->standing < b->standing ? -1 : 1;
    if (a->preference != b->preference)
        return a->preference < b->preference ? -1 : 1;
    if (a->priority != b->priority)
        return a->priority > b->priority ? -1 : 1;
    return strcmp(a->impl->name, b->impl->name);
}

/* Rules and flags go by dtype, so a dtype's classes differ only in their priorities. */
static opdock_status build_for_type(const opdock_device *device, const opdock_op *op,
                                    opdock_type type, struct route base, struct route *routes) {
    size_t classes = op->def.class_count;
    size_t bytes = base.count * sizeof *base.candidates;
    struct candidate *all = arena_array(&device->context->arena, classes, bytes);
    base.driver_flags = new_flags(device->driver->plugin, device, op, type);
    if (!all || !base.driver_flags)
        return OPDOCK_ERROR_MEMORY;
    base.candidates = memcpy(all, base.candidates, bytes);
    for (uint32_t i = 0; i < base.count; i++) {
        all[i].flags = new_flags(all[i].impl->plugin, device, op, type);
        if (!all[i].flags)
            return OPDOCK_ERROR_MEMORY;
    }
    apply_rules(device, op, type, &base);
    for (size_t c = classes; c-- > 0;) { /* the first class last: the others start as its copies */
        routes[c] = base;
        routes[c].candidates = memmove(all + c * base.count, all, bytes);
        TRY(ask_priorities(device, op, case_typical(op, (uint32_t)c, type).text, &routes[c]));
        qsort(routes[c].candidates, base.count, sizeof *all, by_rank);
    }
    return OPDOCK_OK;
}

static opdock_status build_for_op(opdock_device *device, const opdock_op *op) {
    struct arena *arena = &device->context->arena;
    size_t classes = op->def.class_count;
    struct route base = {.count = gather(device, op, NULL)};
    struct route *routes = arena_array(arena, OPDOCK_TYPE_COUNT * classes, sizeof *routes);
    base.candidates = arena_array(arena, base.count, sizeof *base.candidates);
    if (!routes || !base.candidates)
        return OPDOCK_ERROR_MEMORY;
    gather(device, op, base.candidates);
    for (opdock_type type = OPDOCK_BOOL; type < OPDOCK_TYPE_COUNT; type++)
        TRY(build_for_type(device, op, type, base, routes + type * classes));
    device->routes[op->index] = routes;
    return OPDOCK_OK;
}

opdock_status routes_build(opdock_device *device) {
    opdock_context *context = device->context;
    EACH (const struct rule, rule, context->config.rules)
        if (rule->use && rule_matches_device(rule, device))
            TRY(check_use(device, rule->use));
    device->driver_flags = new_flags(device->driver->plugin, device, NULL, OPDOCK_TYPE_COUNT);
    device->op_count = context->op_count;
    device->routes = arena_array(&context->arena, device->op_count, sizeof(void *));
    device->collectives = arena_array(&context->arena, device->op_count + 1, sizeof(void *));
    if (!device->driver_flags || !device->routes || !device->collectives)
        return OPDOCK_ERROR_MEMORY;
    const opdock_op **collective = device->collectives;
    EACH (const opdock_op, op, context->ops) {
        TRY(build_for_op(device, op));
        if (op->collective)
            *collective++ = op;
    }
    return OPDOCK_OK;
}
