/* Builds a device's routes: for each op, dtype and class, the candidates in order, with flags. */
#include "route/route.h"

#include <stdlib.h>
#include <string.h>

/* A `use` that cannot be met is an error, unless the config itself denies what it names. */
static opdock_status check_use(const opdock_device *device, const struct node *use) {
    const struct registry *registry = device->registry;
    if (config_denies(registry, use->text))
        return OPDOCK_OK;
    struct suggestion suggestion = {.wrong = use->text};
    const struct impl *reference = &registry->ops->reference;
    if ((device->info.traits & OPDOCK_HOST_MEMORY) && selects_impl(use->text, reference))
        return OPDOCK_OK;
    if (registry->composite.impls && selects_impl(use->text, &registry->ops->steps))
        return OPDOCK_OK;
    const struct selector selector = selector_parse(use->text);
    const struct plugin *plugin = plugin_find(registry, selector.plugin);
    if (plugin && plugin->path && !selects_plugin(&selector, plugin))
        return FAIL_AT(use, "cannot use \"%s\", as the version in %s is %s", use->text,
                       plugin->path, plugin->version);
    const char *reason = plugin ? plugin->reason : NULL;
    EACH (const struct attachment, attachment, device->attachments) {
        if (attachment->refusal && attachment->plugin == plugin)
            reason = attachment->refusal;
        EACH (const struct impl, impl, attachment->refusal ? NULL : attachment->plugin->impls) {
            if (strcmp(impl->def.kind, device->info.kind) != 0)
                continue;
            if (selects_impl(use->text, impl))
                return OPDOCK_OK;
            suggestion_consider(&suggestion, impl->name);
        }
    }
    return FAIL_AT(use, "cannot use \"%s\", which is not loaded for %s%s%s", use->text,
                   device->info.name, reason ? ": " : "", reason ? reason : suggestion.text);
}

static struct candidate candidate_of(const opdock_device *device,
                                     const struct attachment *attachment, const struct impl *impl) {
    struct candidate candidate = {.impl = impl,
                                  .state = attachment->state,
                                  .priority = impl->def.fixed_priority,
                                  .reason = attachment->refusal};
    if (config_denies_impl(device->registry->config, impl)) {
        candidate.eligibility = DENIED;
        candidate.reason = "the config denies it";
        return candidate;
    }
    if (!candidate.reason && impl->def.available) {
        int64_t flags[OPDOCK_MAX_FLAGS];
        flags_resolve(impl->plugin, (struct flag_target){.device = device}, flags, NULL);
        opdock_job job = device_job(device);
        job.data = impl->def.data;
        job.state = attachment->state;
        job.flags = flags;
        candidate.reason = impl->def.available(&job);
    }
    candidate.eligibility = candidate.reason ? UNAVAILABLE : ROUTED;
    return candidate;
}

/* Counts the op's candidates, and also writes them to `all` unless that is NULL. */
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
    if (op->def.steps && all)
        all[count] = candidate_of(device, &(const struct attachment){0}, &op->steps);
    count += op->def.steps != NULL;
    if (!op->def.reference || op->collective || !(device->info.traits & OPDOCK_HOST_MEMORY))
        return count;
    if (all)
        all[count] = (struct candidate){
            .impl = &op->reference, .eligibility = ON_REQUEST, .reason = "runs only when named"};
    return count + 1;
}

static const int64_t *new_flags(const struct plugin *plugin, struct flag_target target) {
    int64_t *values =
        arena_array(target.device->registry->arena, plugin->flag_count, sizeof *values);
    if (values)
        flags_resolve(plugin, target, values, NULL);
    return values;
}

static opdock_status assign_flags(struct route *route, struct flag_target target) {
    const struct plugin *plugin = target.device->driver->plugin;
    const int64_t *flags = route->driver_flags = new_flags(plugin, target);
    for (uint32_t i = 0; i < route->count && flags; i++) {
        struct candidate *candidate = &route->candidates[i];
        if (candidate->impl->plugin != plugin)
            flags = new_flags(plugin = candidate->impl->plugin, target);
        candidate->flags = flags;
    }
    return flags ? OPDOCK_OK : OPDOCK_ERROR_MEMORY;
}

/* A `use` or `prefer` that names something denied or absent does not override earlier rules. */
static void apply_rules(const opdock_device *device, const opdock_op *op, opdock_type type,
                        struct route *route) {
    const struct registry *registry = device->registry;
    struct nodes prefer = {0};
    EACH (const struct rule, rule, registry->config->rules) {
        if (!rule_matches(rule, device, op, type))
            continue;
        if (rule->use && !config_denies(registry, rule->use->text))
            route->use = rule->use;
        for (size_t p = 0; p < rule->prefer.count; p++)
            for (uint32_t i = 0; i < route->count; i++)
                if (route->candidates[i].eligibility < DENIED &&
                    selects_impl(rule->prefer.items[p]->text, route->candidates[i].impl))
                    prefer = rule->prefer;
    }
    route->prefer = prefer.count ? prefer.items[0] : NULL;
    for (uint32_t i = 0; i < route->count; i++) {
        struct candidate *candidate = &route->candidates[i];
        candidate->preference = candidate->measured = UINT32_MAX;
        if (candidate->eligibility >= DENIED)
            continue;
        for (size_t p = prefer.count; p-- > 0;)
            if (selects_impl(prefer.items[p]->text, candidate->impl))
                candidate->preference = (uint32_t)p;
        if (route->use ? selects_impl(route->use->text, candidate->impl)
                       : candidate->preference != UINT32_MAX) {
            candidate->eligibility = ROUTED;
            candidate->reason = NULL;
        } else if (route->use && candidate->eligibility == ROUTED) {
            candidate->eligibility = EXCLUDED;
            candidate->reason = "the config uses another";
        }
        route->routed += candidate->eligibility == ROUTED;
        route->selectable++;
    }
}

/* Fixed priorities remain if the typical case is invalid, as for a dtype that the op refuses. */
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
        if (candidate->eligibility >= DENIED || !candidate->impl->def.priority ||
            (call.types & ~candidate->impl->def.types) ||
            call.revision > candidate->impl->def.revision ||
            (call.packed && !candidate->impl->format_name))
            continue;
        call.job.data = candidate->impl->def.data;
        call.job.state = candidate->state;
        call.job.flags = candidate->flags;
        candidate->priority = candidate->impl->def.priority(&call.job);
    }
    opdock_case_free(parsed);
    return OPDOCK_OK;
}

static int compare_candidates(const void *left, const void *right) {
    const struct candidate *a = left;
    const struct candidate *b = right;
    if (a->eligibility != b->eligibility)
        return a->eligibility < b->eligibility ? -1 : 1;
    if (a->preference != b->preference)
        return a->preference < b->preference ? -1 : 1;
    if (a->measured != b->measured)
        return a->measured < b->measured ? -1 : 1;
    if (a->priority != b->priority)
        return a->priority > b->priority ? -1 : 1;
    return strcmp(a->impl->name, b->impl->name);
}

static struct route *route_copy(struct arena *arena, const struct route *from) {
    const size_t bytes = from->count * sizeof *from->candidates;
    struct route *route = arena_array(arena, 1, sizeof *route + bytes);
    if (route) {
        *route = *from;
        route->candidates = memcpy(route + 1, from->candidates, bytes);
    }
    return route;
}

static bool asks_priorities(const struct route *route, opdock_type type) {
    bool asks = false;
    for (const struct candidate *at = route->candidates; at < route->candidates + route->count;
         at++)
        asks |=
            at->eligibility < DENIED && at->impl->def.priority && (at->impl->def.types >> type & 1);
    return asks;
}

static opdock_status specialize_for_class(struct route *route, struct flag_target target,
                                          uint32_t class_index) {
    route->profile_entry = target.profile_entry;
    if (target.profile_entry)
        TRY(assign_flags(route, target));
    if (target.profile_entry || route->exclusions)
        TRY(profile_apply(target.device->registry, route));
    if (asks_priorities(route, target.type))
        TRY(ask_priorities(target.device, target.op,
                           case_typical(target.op, class_index, target.type).text, route));
    qsort(route->candidates, route->count, sizeof *route->candidates, compare_candidates);
    return OPDOCK_OK;
}

/* Rules match by dtype, so a dtype's classes share one route unless a `priority` function or a
 * profile tells them apart. */
static opdock_status build_for_type(const struct op_routes *table, struct flag_target target,
                                    const struct route *gathered) {
    struct arena *arena = target.device->registry->arena;
    struct route *shared = route_copy(arena, gathered);
    if (!shared)
        return OPDOCK_ERROR_MEMORY;
    TRY(assign_flags(shared, target));
    apply_rules(target.device, target.op, target.type, shared);
    qsort(shared->candidates, shared->count, sizeof *shared->candidates, compare_candidates);
    const bool asks =
        (target.op->def.types >> target.type & 1) && asks_priorities(shared, target.type);
    for (uint32_t class_index = 0; class_index < target.op->def.class_count; class_index++) {
        const size_t index = (size_t)target.type * target.op->def.class_count + class_index;
        const struct class_tuning tuned =
            table->tuned ? table->tuned[index] : (struct class_tuning){0};
        table->routes[index] = shared;
        if (!asks && !tuned.profile_entry && !tuned.exclusions)
            continue;
        struct route *route = route_copy(arena, shared);
        if (!route)
            return OPDOCK_ERROR_MEMORY;
        target.profile_entry = tuned.profile_entry;
        route->exclusions = tuned.exclusions;
        TRY(specialize_for_class(route, target, class_index));
        table->routes[index] = route;
    }
    return OPDOCK_OK;
}

static opdock_status find_callees(const struct registry *registry, struct candidate *candidate) {
    const char *const *names = candidate->impl->def.calls;
    while (names[candidate->callee_count])
        candidate->callee_count++;
    candidate->callees = arena_array(registry->arena, candidate->callee_count, sizeof(void *));
    for (uint32_t i = 0; candidate->callees && names[i]; i++)
        candidate->callees[i] = op_loaded(registry, names[i]);
    return candidate->callees ? OPDOCK_OK : OPDOCK_ERROR_MEMORY;
}

static opdock_status build_for_op(opdock_device *device, const opdock_op *op,
                                  struct op_routes *table) {
    struct arena *arena = device->registry->arena;
    table->op = op;
    struct route gathered = {.count = gather(device, op, NULL)};
    table->routes = arena_array(arena, route_count(op), sizeof(void *));
    gathered.candidates = arena_array(arena, gathered.count, sizeof *gathered.candidates);
    if (!table->routes || !gathered.candidates)
        return OPDOCK_ERROR_MEMORY;
    gather(device, op, gathered.candidates);
    for (uint32_t i = 0; i < gathered.count; i++) {
        struct candidate *candidate = &gathered.candidates[i];
        candidate->counter = i + 1;
        if (candidate->impl->def.calls)
            TRY(find_callees(device->registry, candidate));
        if (!device->registry->tracer)
            continue;
        candidate->label = arena_format(arena, "%s %s", op->def.name, candidate->impl->name);
        if (!candidate->label)
            return OPDOCK_ERROR_MEMORY;
    }
    for (opdock_type type = OPDOCK_BOOL; type < op->type_end; type++)
        TRY(build_for_type(table, (struct flag_target){device, op, type, NULL}, &gathered));
    return OPDOCK_OK;
}

opdock_status routes_build(opdock_device *device) {
    struct registry *registry = device->registry;
    EACH (const struct rule, rule, registry->config->rules)
        if (rule->use && rule_matches_device(rule, device))
            TRY(check_use(device, rule->use));
    device->driver_flags =
        new_flags(device->driver->plugin, (struct flag_target){.device = device});
    device->op_count = registry->op_count;
    device->ops = arena_array(registry->arena, device->op_count, sizeof *device->ops);
    device->collectives = arena_array(registry->arena, device->op_count + 1, sizeof(void *));
    if (!device->driver_flags || !device->ops || !device->collectives)
        return OPDOCK_ERROR_MEMORY;
    TRY(profiles_assign(device));
    const opdock_op **collective = device->collectives;
    EACH (const opdock_op, op, registry->ops) {
        TRY(build_for_op(device, op, &device->ops[op->index]));
        if (op->collective)
            *collective++ = op;
    }
    return OPDOCK_OK;
}

opdock_status routes_add_late(opdock_device *device, const opdock_op *op) {
    struct arena *arena = device->registry->arena;
    struct op_routes *table = arena_array(arena, 1, sizeof *table);
    if (!table)
        return OPDOCK_ERROR_MEMORY;
    TRY(build_for_op(device, op, table));
    table->counters = arena_array(arena, counter_count(table), sizeof *table->counters);
    if (!table->counters)
        return OPDOCK_ERROR_MEMORY;
    APPEND(device->late_ops, table); /* its `copy_stride` is 0: threads share one copy */
    return OPDOCK_OK;
}
