/* Sums the call counters and reports them as JSON, for opdock_counts. */
#include "inspect/inspect.h"

static uint64_t total(const struct op_routes *table, size_t index) {
    uint64_t sum = 0;
    for (size_t copy = 0; copy < (table->copy_stride ? COUNTER_COPIES : 1); copy++)
        sum += atomic_load_explicit(&table->counters[copy * table->copy_stride + index],
                                    memory_order_relaxed);
    return sum;
}

static void write_op(opdock_text *json, const opdock_device *device, const opdock_op *op) {
    const struct op_routes *table = routes_of(device, op);
    const uint32_t classes = op->def.class_count;
    for (uint32_t index = 0; index < route_count(op); index++) {
        const struct route *route = table->routes[index];
        for (uint32_t i = 0; i <= route->count; i++) {
            const struct candidate *candidate = i < route->count ? &route->candidates[i] : NULL;
            const uint64_t calls = total(table, (size_t)index * (route->count + 1) +
                                                    (candidate ? candidate->counter : 0));
            if (!calls)
                continue;
            opdock_json_open(json, NULL, '{');
            opdock_json_string(json, "device", device->info.name);
            opdock_json_string(json, "op", op->def.name);
            opdock_json_string(
                json, "routed_like",
                case_typical(op, index % classes, (opdock_type)(index / classes)).text);
            opdock_json_string(json, "impl", candidate ? candidate->impl->name : NULL);
            opdock_json_int(json, "calls", (int64_t)calls);
            opdock_json_close(json, '}');
        }
    }
}

opdock_status opdock_counts(opdock_context *context, char **json) {
    NEED(context);
    NEED(json);
    TRY(context_lock(context));
    opdock_text text = {0};
    opdock_json_open(&text, NULL, '{');
    opdock_json_open(&text, "routes", '[');
    EACH (const opdock_device, device, context->devices)
        EACH (const opdock_op, op, context->registry.ops)
            if (routes_of(device, op))
                write_op(&text, device, op);
    pthread_mutex_unlock(&context->lock);
    opdock_json_close(&text, ']');
    return report_finish(&text, json);
}
