/* opdock_explain and opdock_draw: describe which implementation would run a call, why and how. */
#include "inspect/inspect.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static void write_reason(opdock_text *json, const struct call *call, const struct candidate *chosen,
                         const struct node *fallback) {
    const struct route *route = call->route;
    char reason[MESSAGE_CAPACITY];
    if (fallback)
        snprintf(reason, sizeof reason,
                 "nothing on the device takes the call, so it is copied to the host and back (%s)",
                 fallback->where);
    else if (call->scope && call->scope->plugin)
        snprintf(reason, sizeof reason, "the caller named it");
    else if (route->use)
        snprintf(reason, sizeof reason, "the config uses it (%s)", route->use->where);
    else if (chosen->preference != UINT32_MAX)
        snprintf(reason, sizeof reason, "the config prefers it (%s)", route->prefer->where);
    else if (chosen->measured != UINT32_MAX)
        snprintf(reason, sizeof reason, "%s is first in the profile (%s)",
                 chosen == route->candidates ? "it" : "of those that accept the call, it",
                 route->profile_entry->case_node->where);
    else
        snprintf(reason, sizeof reason, "%s has the highest priority (%d)",
                 chosen == route->candidates ? "it" : "of those that accept the call, it",
                 chosen->priority);
    opdock_json_string(json, "reason", reason);
}

static void write_flags(opdock_text *json, const struct call *call, const opdock_device *device,
                        const struct plugin *plugin) {
    static const struct setting from_scope = {.source = "scope"};
    int64_t values[OPDOCK_MAX_FLAGS];
    const struct setting *sources[OPDOCK_MAX_FLAGS];
    flags_resolve(plugin,
                  (struct flag_target){device, call->op, call->type, call->route->profile_entry},
                  values, sources);
    EACH (const struct override, override, call->scope ? call->scope->overrides : NULL) {
        if (override->plugin == plugin) {
            values[override->flag] = override->value;
            sources[override->flag] = &from_scope;
        }
    }
    for (uint32_t i = 0; i < plugin->flag_count; i++) {
        opdock_json_open(json, plugin->flag_names[i], '{');
        report_flag_value(json, "value", &plugin->flags[i], values[i]);
        opdock_json_string(json, "source", sources[i] ? sources[i]->source : "default");
        opdock_json_string(json, "where", sources[i] ? sources[i]->where : NULL);
        opdock_json_close(json, '}');
    }
}

static void write_steps(opdock_text *json, struct call *call, const struct candidate *chosen) {
    opdock_text listing = {0};
    size_t scratch = 0;
    if (chosen && chosen->impl->def.calls)
        steps_plan(call, chosen, &scratch, &listing);
    char *text = opdock_text_take(&listing);
    opdock_json_string(json, "steps", text && *text ? text : NULL);
    free(text);
}

/* If `chosen` is NULL, the thread's message is the reason. */
static void write_choice(opdock_text *json, struct call *call, const struct candidate *chosen,
                         size_t scratch, const struct node *fallback) {
    char plan[512] = "";
    opdock_json_string(json, "chosen", chosen ? chosen->impl->name : NULL);
    if (chosen) {
        write_reason(json, call, chosen, fallback);
        if (chosen->impl->def.describe && !call->empty)
            chosen->impl->def.describe(&call->job, plan, sizeof plan - 1);
    } else {
        opdock_json_string(json, "reason", opdock_last_error());
    }
    opdock_json_bool(json, "on_host", chosen && fallback);
    opdock_json_string(json, "plan", plan[0] ? plan : NULL);
    write_steps(json, call, chosen);
    opdock_json_string(json, "format", chosen && call->packed ? chosen->impl->format_name : NULL);
    opdock_json_int(json, "scratch_bytes",
                    chosen && !fallback && !call->empty ? (int64_t)scratch : 0);
}

static void write_candidates(opdock_text *json, struct call *call, const struct candidate *chosen) {
    const struct profile_entry *entry = call->route->profile_entry;
    opdock_json_string(json, "measured_on", entry ? entry->case_node->text : NULL);
    opdock_json_open(json, "candidates", '[');
    for (uint32_t i = 0; i < call->route->count; i++) {
        const struct candidate *candidate = &call->route->candidates[i];
        struct verdict verdict = candidate_verdict(call, candidate, chosen);
        opdock_json_open(json, NULL, '{');
        opdock_json_string(json, "name", candidate->impl->name);
        opdock_json_string(json, "verdict", verdict.name);
        opdock_json_string(json, "reason", verdict.reason);
        const struct exclusion *exclusion = exclusion_find(call->route, candidate->impl);
        opdock_json_string(json, "wrong", exclusion ? exclusion->problem : NULL);
        opdock_json_int(json, "priority", candidate->priority);
        const char *timed = entry ? node_text_of(entry->seconds, candidate->impl->name) : NULL;
        double seconds = NAN;
        if (timed)
            parse_real(timed, &seconds);
        opdock_json_number(json, "seconds", seconds);
        opdock_json_close(json, '}');
    }
    opdock_json_close(json, ']');
}

opdock_status opdock_explain(opdock_device *device, const opdock_op *op, const opdock_value *args,
                             uint32_t count, const opdock_options *options, char **json) {
    NEED(json);
    struct call call;
    size_t scratch = 0;
    TRY(call_prepare_plan(&call, device, op, args, count, options));
    const struct candidate *chosen = call_choose(&call, &scratch);

    TRY(context_lock(device->context));
    opdock_text text = {0};
    opdock_json_open(&text, NULL, '{');
    report_warnings(&text, device->context);
    pthread_mutex_unlock(&device->context->lock);
    opdock_json_string(&text, "op", op->def.name);
    opdock_json_string(&text, "device", device->info.name);
    opdock_json_string(&text, "routed_like", case_typical(op, call.class_index, call.type).text);
    opdock_json_open(&text, "outputs", '[');
    for (const opdock_shape *out = call.outputs; out < call.outputs + op->output_count; out++)
        if (out->type != OPDOCK_TYPE_COUNT)
            opdock_json_string(&text, NULL, opdock_spell(out->type, out->ndim, out->shape).text);
    opdock_json_close(&text, ']');
    write_candidates(&text, &call, chosen);
    struct host_args host_args;
    const struct node *fallback = NULL;
    if (!chosen && call_falls_back(&call, device)) {
        fallback = device->context->config.fallback;
        chosen = fallback_choose(&call, device, &host_args, &scratch);
        device = device->fallback;
    } else if (!chosen) {
        call_fail_unrouted(&call, device);
    } else {
        call_try_candidate(&call, chosen, &scratch); /* restore the job for `chosen` */
    }
    write_choice(&text, &call, chosen, scratch, fallback);
    opdock_json_open(&text, "flags", '{');
    write_flags(&text, &call, device, device->driver->plugin);
    if (chosen && chosen->impl->plugin != device->driver->plugin)
        write_flags(&text, &call, device, chosen->impl->plugin);
    opdock_json_close(&text, '}');
    return report_finish(&text, json);
}

opdock_status opdock_draw(opdock_device *device, const opdock_op *op, const opdock_value *args,
                          uint32_t count, const opdock_options *options, char **svg) {
    NEED(svg);
    struct call call;
    size_t scratch = 0;
    TRY(call_prepare_plan(&call, device, op, args, count, options));
    const struct candidate *chosen = call_choose(&call, &scratch);
    if (!chosen)
        return call_fail_unrouted(&call, device);
    const opdock_impl *impl = &chosen->impl->def;
    const size_t length = impl->draw && !call.empty ? impl->draw(&call.job, NULL, 0) : 0;
    if (!length)
        return FAIL(OPDOCK_ERROR_UNSUPPORTED, "%s: %s draws no picture of this call", op->def.name,
                    chosen->impl->name);
    char *text = calloc(length + 1, 1);
    if (!text || impl->draw(&call.job, text, length + 1) != length) {
        free(text);
        return OUT_OF_MEMORY();
    }
    *svg = text;
    return OPDOCK_OK;
}
