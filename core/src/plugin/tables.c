/* Validates a plugin's tables and copies them into the registry. */
#include "plugin/plugin.h"

#include <string.h>

#define BAD_TABLE(...) FAIL(OPDOCK_ERROR_PLUGIN, "rule 3: " __VA_ARGS__)
#define OR_UNNAMED(name) ((name) ? (name) : "(unnamed)")

static const char reference_name[] = "reference/plain", steps_name[] = "composite/steps";

static uint32_t table_length(const void *table) {
    const void *const *entries = table;
    uint32_t length = 0;
    while (entries && entries[length])
        length++;
    return length;
}

static opdock_status check_flag(opdock_flag *flag) {
    if (!is_name(flag->name))
        return BAD_TABLE("flag \"%s\" has no valid name", OR_UNNAMED(flag->name));
    if (flag->type > OPDOCK_FLAG_ENUM)
        return BAD_TABLE("flag \"%s\" has the unknown type %u", flag->name, flag->type);
    if (flag->type != OPDOCK_FLAG_INT) {
        flag->min = 0;
        flag->max = flag->type == OPDOCK_FLAG_BOOL ? 1 : (int64_t)table_length(flag->choices) - 1;
    }
    if (flag->preset < flag->min || flag->preset > flag->max)
        return BAD_TABLE("the default of flag \"%s\" is outside its range", flag->name);
    return OPDOCK_OK;
}

static opdock_status check_tries(const struct plugin *plugin) {
    for (uint32_t i = 0; i < plugin->flag_count; i++) {
        for (const char *const *text = plugin->flags[i].tries; text && *text; text++) {
            const struct setting tried = {
                .name = plugin->flag_names[i], .text = *text, .where = "among the values to try"};
            uint32_t flag = 0;
            int64_t value = 0;
            if (setting_value(plugin, &tried, &flag, &value) != OPDOCK_OK)
                return BAD_TABLE("%s", opdock_last_error());
        }
    }
    return OPDOCK_OK;
}

static opdock_status import_flags(struct arena *arena, struct plugin *plugin) {
    uint32_t count = table_length(plugin->def.flags);
    if (count > OPDOCK_MAX_FLAGS)
        return BAD_TABLE("has %u flags; the most is %d", count, OPDOCK_MAX_FLAGS);
    plugin->flags = arena_array(arena, count, sizeof *plugin->flags);
    plugin->flag_names = arena_array(arena, count + 1, sizeof *plugin->flag_names);
    if (!plugin->flags || !plugin->flag_names)
        return OPDOCK_ERROR_MEMORY;
    for (uint32_t i = 0; i < count; i++) {
        opdock_flag *flag = &plugin->flags[i];
        copy_sized(flag, sizeof *flag, plugin->def.flags[i]);
        TRY(check_flag(flag));
        const char *name = arena_format(arena, "%s.%s", plugin->name, flag->name);
        if (!name)
            return OPDOCK_ERROR_MEMORY;
        if (string_index(plugin->flag_names, name) >= 0)
            return BAD_TABLE("has two flags named \"%s\"", flag->name);
        plugin->flag_names[i] = name;
    }
    plugin->flag_count = count;
    TRY(check_tries(plugin));
    EACH (const struct rule, rule, plugin->rules) {
        EACH (const struct setting, setting, rule->settings) {
            uint32_t flag = 0;
            int64_t value = 0;
            TRY(setting_value(plugin, setting, &flag, &value));
        }
    }
    return OPDOCK_OK;
}

static const char *missing_driver_slot(const opdock_driver *def) {
    const struct {
        const char *name;
        bool missing;
    } slots[] = {
        {"kind", !is_name(def->kind)},
        {"count", !def->count},
        {"open", !def->open},
        {"allocate", !def->allocate},
        {"release", !def->release},
        {"transfer", !def->transfer},
        {"synchronize", !def->synchronize},
        {"enter or leave", !def->enter != !def->leave},
        {"stream_create or stream_destroy", !def->stream_create != !def->stream_destroy},
        {"scratch_acquire or scratch_release", !def->scratch_acquire != !def->scratch_release},
        {"one of the four event functions", !def->event_record != !def->event_follow ||
                                                !def->event_record != !def->event_wait ||
                                                !def->event_record != !def->event_destroy},
        {"one of the four graph functions", !def->capture_begin != !def->capture_end ||
                                                !def->capture_begin != !def->graph_launch ||
                                                !def->capture_begin != !def->graph_destroy},
        {"ceilings or ceiling", !def->ceilings != !def->ceiling}};
    for (size_t i = 0; i < COUNT(slots); i++)
        if (slots[i].missing)
            return slots[i].name;
    return NULL;
}

static opdock_status import_drivers(struct arena *arena, struct plugin *plugin) {
    for (uint32_t i = 0, count = table_length(plugin->def.drivers); i < count; i++) {
        struct driver *driver = arena_array(arena, 1, sizeof *driver);
        if (!driver)
            return OPDOCK_ERROR_MEMORY;
        driver->plugin = plugin;
        copy_sized(&driver->def, sizeof driver->def, plugin->def.drivers[i]);
        const char *missing = missing_driver_slot(&driver->def);
        if (missing)
            return BAD_TABLE("driver \"%s\" lacks %s", OR_UNNAMED(driver->def.kind), missing);
        APPEND(plugin->drivers, driver);
    }
    for (size_t i = 0; i < plugin->devices.count; i++) {
        const struct node *kind = plugin->devices.items[i];
        bool found = false;
        EACH (const struct driver, driver, plugin->drivers)
            found |= strcmp(driver->def.kind, kind->text) == 0;
        if (!found)
            return BAD_TABLE("%s: the library has no driver for \"%s\"", kind->where, kind->text);
    }
    return OPDOCK_OK;
}

static opdock_status import_transport(struct impl *impl) {
    const opdock_transport *own = &impl->transport;
    if (!impl->def.transport)
        return OPDOCK_OK;
    copy_sized(&impl->transport, sizeof *own, impl->def.transport);
    if (is_name(own->name) && own->open && own->check && own->abort && own->close)
        return OPDOCK_OK;
    return BAD_TABLE("the transport of \"%s\" lacks a valid name, open, check, abort or close",
                     impl->def.name);
}

static opdock_status import_format(struct arena *arena, const struct plugin *plugin,
                                   struct impl *impl) {
    if (!impl->def.format)
        return OPDOCK_OK;
    copy_sized(&impl->format, sizeof impl->format, impl->def.format);
    if (!is_name(impl->format.name) || !impl->format.measure)
        return BAD_TABLE("the format of \"%s\" lacks a valid name or measure", impl->def.name);
    EACH (const struct impl, other, plugin->impls) {
        if (other->def.format == impl->def.format)
            impl->format_name = other->format_name;
        else if (other->def.format && strcmp(other->format.name, impl->format.name) == 0)
            return BAD_TABLE("has two formats named \"%s\"", impl->format.name);
    }
    if (!impl->format_name)
        impl->format_name = arena_format(arena, "%s/%s", plugin->name, impl->format.name);
    return impl->format_name ? OPDOCK_OK : OPDOCK_ERROR_MEMORY;
}

static uint64_t declared_types(uint64_t types) {
    return types ? types & ~OPDOCK_TYPE_BIT(OPDOCK_TYPE_COUNT) : OPDOCK_BASIC_TYPES;
}

static opdock_status import_impl(struct registry *registry, struct plugin *plugin,
                                 struct impl *impl) {
    const opdock_impl *def = &impl->def;
    const char *missing = !is_name(def->name) ? "a valid name"
                          : !def->op          ? "op"
                          : !def->kind        ? "kind"
                          : !def->run         ? "run"
                                              : NULL;
    if (missing)
        return BAD_TABLE("implementation \"%s\" lacks %s", OR_UNNAMED(def->name), missing);
    TRY(import_transport(impl));
    TRY(import_format(registry->arena, plugin, impl));
    impl->def.types = declared_types(def->types);
    EACH (const struct impl, other, plugin->impls) {
        if (strcmp(other->def.name, def->name) != 0)
            continue;
        if (strcmp(other->def.op, def->op) == 0 && strcmp(other->def.kind, def->kind) == 0)
            return BAD_TABLE("has \"%s\" twice for %s on %s", def->name, def->op, def->kind);
        impl->name = other->name;
    }
    if (!impl->name)
        impl->name = arena_format(registry->arena, "%s/%s", plugin->name, def->name);
    if (!impl->name)
        return OPDOCK_ERROR_MEMORY;
    impl->plugin = plugin;
    APPEND(plugin->impls, impl);
    if (nodes_contain(plugin->provides, def->kind))
        return OPDOCK_OK;
    set_message("%s: %s for %s is not used, as \"provides\" lacks %s", plugin->path, impl->name,
                def->op, def->kind);
    return warn(registry->log);
}

static opdock_status import_output(opdock_op *op, uint32_t index) {
    const opdock_param *param = &op->params[index];
    const char *name = op->def.name;
    const bool packed = param->takes == OPDOCK_TAKES(OPDOCK_TAG_PACKED);
    const bool optional = param->takes & OPDOCK_TAKES(OPDOCK_TAG_ABSENT);
    if (op->output_count == OPDOCK_MAX_OUTPUTS)
        return BAD_TABLE("op \"%s\" has more than %d outputs", name, OPDOCK_MAX_OUTPUTS);
    if (packed != !!op->def.describe_packed || packed != !!op->def.typical_reader ||
        (packed && op->output_count))
        return BAD_TABLE("op \"%s\" must have describe_packed and typical_reader if, and only if, "
                         "its one output is packed",
                         name);
    if (!packed && (param->takes & ~OPDOCK_TAKES(OPDOCK_TAG_ABSENT)) != OPDOCK_TAKES_TENSOR)
        return BAD_TABLE("output \"%s\" of op \"%s\" must be a tensor", param->name, name);
    if (param->traits & (optional ? OPDOCK_UPDATED : OPDOCK_CONDITIONAL))
        return BAD_TABLE("output \"%s\" of op \"%s\" must %sbe optional", param->name, name,
                         optional ? "not " : "");
    if (packed || (param->traits & (OPDOCK_UPDATED | OPDOCK_CONDITIONAL)))
        op->special_outputs |= 1U << index;
    op->outputs[op->output_count++] = (uint8_t)index;
    return OPDOCK_OK;
}

static opdock_status import_params(struct arena *arena, opdock_op *op) {
    const char *name = op->def.name;
    uint32_t count = table_length(op->def.params);
    if (count > OPDOCK_MAX_PARAMS)
        return BAD_TABLE("op \"%s\" has more than %d parameters", name, OPDOCK_MAX_PARAMS);
    const opdock_param **pointers = arena_array(arena, count + 1, sizeof(void *));
    op->params = arena_array(arena, count, sizeof *op->params);
    if (!pointers || !op->params)
        return OPDOCK_ERROR_MEMORY;
    for (uint32_t i = 0; i < count; i++) {
        opdock_param *param = &op->params[i];
        copy_sized(param, sizeof *param, op->def.params[i]);
        param->size = sizeof *param;
        pointers[i] = param;
        bool no_choices = (param->takes & OPDOCK_TAKES(OPDOCK_TAG_ENUM)) && !param->choices;
        if (!is_name(param->name) || !param->takes || param->role > OPDOCK_OPTION || no_choices ||
            param->preset.tag == OPDOCK_TAG_TENSOR || param->preset.tag == OPDOCK_TAG_PACKED)
            return BAD_TABLE("parameter %u of op \"%s\" has no valid name, role or type", i, name);
        op->original_tensors |= (uint32_t)((param->takes & OPDOCK_TAKES_TENSOR) && !param->since)
                                << i;
        if (param->takes & OPDOCK_TAKES(OPDOCK_TAG_COMM)) {
            if (op->collective || param->takes != OPDOCK_TAKES(OPDOCK_TAG_COMM))
                return BAD_TABLE("op \"%s\" may have one communicator, which it must require",
                                 name);
            op->collective = true;
            op->comm = (uint8_t)i;
        }
        if ((param->traits & OPDOCK_FITTED) && !op->def.fill_fitted)
            return BAD_TABLE("op \"%s\" lacks fill_fitted, for \"%s\"", name, param->name);
        if (param->role == OPDOCK_OUTPUT)
            TRY(import_output(op, i));
    }
    op->info = (opdock_op_info){sizeof op->info,
                                count,
                                name,
                                op->def.help ? op->def.help : "",
                                pointers,
                                op->def.cases ? op->def.cases : "",
                                op->def.class_count,
                                op->def.typical,
                                op->def.types};
    return op->output_count ? OPDOCK_OK : BAD_TABLE("op \"%s\" has no output", name);
}

static bool is_vendors_op(const struct registry *registry, const char *name) {
    const size_t vendor = name ? strspn(name, NAME_CHARACTERS) : 0;
    return vendor && name[vendor] == '.' && is_name(name + vendor + 1) &&
           !name_is_reserved(registry, name);
}

static opdock_status import_op(struct registry *registry, const struct plugin *plugin,
                               opdock_op *op) {
    opdock_op_def *def = &op->def;
    if (plugin != &registry->builtin && !is_vendors_op(registry, def->name))
        return BAD_TABLE("op \"%s\" must be named \"%s.NAME\", or after the plugin that defines it",
                         OR_UNNAMED(def->name), plugin->name);
    if (!def->infer || !def->typical)
        return BAD_TABLE("op \"%s\" lacks %s", def->name, def->infer ? "typical" : "infer");
    if (def->class_count > OPDOCK_MAX_CLASSES)
        return BAD_TABLE("op \"%s\" has more than %d classes", def->name, OPDOCK_MAX_CLASSES);
    if (!def->steps != !def->calls)
        return BAD_TABLE("op \"%s\" lacks steps or calls", def->name);
    def->class_count += def->class_count == 0;
    def->types = declared_types(def->types) & (OPDOCK_TYPE_BIT(OPDOCK_TYPE_END) - 1);
    op->type_end = 64 - (uint32_t)__builtin_clzll(def->types | OPDOCK_BASIC_TYPES);
    op->lacking = arena_format(registry->arena, "nothing here takes its call of %s", def->name);
    if (!op->lacking)
        return OPDOCK_ERROR_MEMORY;
    op->registry = registry;
    op->plugin = plugin;
    const opdock_impl any_call = {
        .revision = UINT32_MAX, .op = def->name, .data = def->data, .types = def->types};
    op->reference = (struct impl){.plugin = &registry->builtin,
                                  .name = reference_name,
                                  .def = any_call,
                                  .format_name = reference_name};
    op->reference.def.run = def->reference;
    op->steps = (struct impl){.plugin = &registry->composite, .name = steps_name, .def = any_call};
    op->steps.def.run = def->steps;
    op->steps.def.calls = def->calls;
    op->steps.def.fixed_priority = OPDOCK_STEPS_PRIORITY;
    return import_params(registry->arena, op);
}

/* Registers all of the plugin's own ops, or none. Those that it carries wait for op_resolve. */
static opdock_status import_ops(struct registry *registry, struct plugin *plugin) {
    uint32_t count = table_length(plugin->def.ops);
    opdock_op *ops = arena_array(registry->arena, count, sizeof *ops);
    if (!ops)
        return OPDOCK_ERROR_MEMORY;
    for (uint32_t i = 0; i < count; i++) {
        copy_sized(&ops[i].def, sizeof ops[i].def, plugin->def.ops[i]);
        TRY(import_op(registry, plugin, &ops[i]));
        for (uint32_t earlier = 0; earlier < i; earlier++)
            if (strcmp(ops[earlier].def.name, ops[i].def.name) == 0)
                return BAD_TABLE("has two ops named \"%s\"", ops[i].def.name);
    }
    plugin->ops = ops;
    plugin->op_count = count;
    for (uint32_t i = 0; i < count; i++)
        if (plugin == &registry->builtin || belongs_to(ops[i].def.name, plugin->name))
            op_register(registry, &ops[i]);
    return OPDOCK_OK;
}

opdock_status tables_import(struct registry *registry, struct plugin *plugin,
                            const opdock_plugin *def) {
    if (def->size < offsetof(opdock_plugin, drivers))
        return BAD_TABLE("its opdock_plugin has the size %u; set it to sizeof", def->size);
    if (def->abi >> 16 != OPDOCK_ABI_MAJOR)
        return BAD_TABLE("plugin \"%s\" was built for ABI %u.%u, and this opdock has %d.%d",
                         plugin->name, def->abi >> 16, def->abi & 0xffff, OPDOCK_ABI_MAJOR,
                         OPDOCK_ABI_MINOR);
    copy_sized(&plugin->def, sizeof plugin->def, def);
    if (!def->name || strcmp(def->name, plugin->name) != 0)
        return BAD_TABLE("the manifest names \"%s\", and the library \"%s\"", plugin->name,
                         OR_UNNAMED(def->name));
    if (!plugin->def.range_begin != !plugin->def.range_end)
        return BAD_TABLE("lacks range_begin or range_end");
    TRY(import_flags(registry->arena, plugin));
    TRY(import_drivers(registry->arena, plugin));
    for (uint32_t i = 0, count = table_length(plugin->def.impls); i < count; i++) {
        struct impl *impl = arena_array(registry->arena, 1, sizeof *impl);
        if (!impl)
            return OPDOCK_ERROR_MEMORY;
        copy_sized(&impl->def, sizeof impl->def, plugin->def.impls[i]);
        TRY(import_impl(registry, plugin, impl));
    }
    TRY(import_ops(registry, plugin));
    plugin->has_tables = true;
    return OPDOCK_OK;
}
