/* What ggml calls a backend: a stream that runs graphs. It keeps their plans, and on a device that
 * has graphs of its own, captures a plan the second time that it runs. */
#include "plan.h"

#include <stdio.h>

enum { MOST_KEPT_NODES = 1 << 14 }; /* in the graphs of the plans that are not the latest */

struct kept {
    struct kept *next;
    uint64_t uid;
    int nodes;
    int runs; /* up to 2 */
    struct plan plan;
    void *graph;
};

struct stream {
    struct ggml_backend ggml;
    struct device *device;
    opdock_options options;
    int threads;
    ggml_backend_t cpu;
    struct kept *kept; /* the latest first */
    uint64_t generation;
};

static void synchronize(ggml_backend_t backend) {
    struct stream *stream = backend->context;
    if (!succeeds(ops.api->synchronize(stream->device->handle, stream->options.stream)))
        stream->device->lost_data = true;
}

/* Forgets the plans from that link on. */
static void forget(struct stream *stream, struct kept **link) {
    if (*link)
        synchronize(&stream->ggml);
    while (*link) {
        struct kept *kept = *link;
        *link = kept->next;
        succeeds(ops.api->graph_destroy(stream->device->handle, kept->graph));
        plan_free(stream->device, &kept->plan);
        free(kept);
    }
}

/* Captured graphs have the workspace's address. */
static bool reserve(struct stream *stream, size_t bytes) {
    opdock_options *options = &stream->options;
    if (bytes <= options->workspace_bytes)
        return true;
    synchronize(&stream->ggml);
    forget(stream, &stream->kept);
    succeeds(ops.api->release(stream->device->handle, options->workspace));
    options->workspace = NULL;
    const bool reserved =
        succeeds(ops.api->allocate(stream->device->handle, bytes, &options->workspace));
    options->workspace_bytes = reserved ? bytes : 0;
    return reserved;
}

/* Takes the graph's plan out of the list, and forgets those that have long been unused. */
static struct kept *take_kept(struct stream *stream, uint64_t uid) {
    struct kept **link = &stream->kept;
    for (int nodes = 0; *link && (*link)->uid != uid && nodes < MOST_KEPT_NODES;) {
        nodes += (*link)->nodes;
        link = &(*link)->next;
    }
    struct kept *kept = *link;
    if (kept && kept->uid == uid) {
        *link = kept->next;
        return kept;
    }
    forget(stream, link);
    return NULL;
}

/* Puts the graph's plan at the head of the list. */
static struct kept *plan_for(struct stream *stream, const struct ggml_cgraph *graph) {
    const uint64_t now = generation;
    if (stream->generation != now)
        forget(stream, &stream->kept);
    stream->generation = now;
    struct kept *kept = graph->uid ? take_kept(stream, graph->uid) : NULL;
    if (!kept) {
        struct builder builder = {.device = stream->device, .scope = stream->options.scope};
        if (!plan_graph(&builder, graph, NULL) || !reserve(stream, builder.plan.scratch_bytes) ||
            !(kept = malloc(sizeof *kept))) {
            plan_free(stream->device, &builder.plan);
            return NULL;
        }
        *kept = (struct kept){.uid = graph->uid, .nodes = graph->n_nodes, .plan = builder.plan};
    }
    kept->next = stream->kept;
    return stream->kept = kept;
}

static bool run_step(struct stream *stream, const struct step *step) {
    if (step->op)
        return succeeds(ops.api->call(stream->device->handle, step->op, step->args, step->count,
                                      &stream->options));
    synchronize(&stream->ggml);
    if (!stream->cpu)
        stream->cpu = ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, NULL);
    return stream->cpu && run_on_ggml(stream->device, stream->cpu, step->node);
}

/* Returns NULL if the device has no graphs, or a step needs the host. */
static void *capture(struct stream *stream, const struct plan *plan) {
    opdock_device *device = stream->device->handle;
    void *graph = NULL;
    if (ops.api->capture_begin(device, stream->options.stream) != OPDOCK_OK)
        return NULL;
    const struct step *step = plan->steps;
    while (step && step->op &&
           ops.api->call(device, step->op, step->args, step->count, &stream->options) == OPDOCK_OK)
        step = step->next;
    if (ops.api->capture_end(device, stream->options.stream, &graph) == OPDOCK_OK && !step)
        return graph;
    ops.api->graph_destroy(device, graph);
    return NULL;
}

static enum ggml_status graph_compute(ggml_backend_t backend, struct ggml_cgraph *graph) {
    struct stream *stream = backend->context;
    struct kept *kept = plan_for(stream, graph);
    if (!kept)
        return GGML_STATUS_ALLOC_FAILED;
    if (kept->runs < 2 && ++kept->runs == 2)
        kept->graph = capture(stream, &kept->plan);
    bool ran = !kept->graph || succeeds(ops.api->graph_launch(stream->device->handle, kept->graph,
                                                              stream->options.stream));
    for (const struct step *step = kept->plan.steps; !kept->graph && ran && step; step = step->next)
        ran = run_step(stream, step);
    if (!graph->uid || kept->plan.single_use) {
        stream->kept = kept->next;
        kept->next = NULL;
        forget(stream, &kept);
    }
    return ran && !stream->device->lost_data ? GGML_STATUS_SUCCESS : GGML_STATUS_FAILED;
}

static void graph_optimize(ggml_backend_t backend, struct ggml_cgraph *graph,
                           struct ggml_backend_graph_optimize_params *params) {
    const struct stream *stream = backend->context;
    struct builder builder = {.device = stream->device, .probing = true};
    if (params)
        plan_graph(&builder, graph, params);
    plan_free(stream->device, &builder.plan);
}

void stream_set_threads(ggml_backend_t backend, int threads) {
    struct stream *stream = backend->context;
    opdock_scope *scope = NULL;
    char flag[32];
    if (threads == stream->threads || strcmp(stream->device->info->kind, "cpu") != 0)
        return;
    stream->threads = threads;
    snprintf(flag, sizeof flag, "cpu.threads=%d", threads);
    succeeds(ops.api->scope_create(context, flag, NULL, &scope));
    forget(stream, &stream->kept); /* Their scratch depends on the threads. */
    ops.api->scope_destroy((opdock_scope *)stream->options.scope);
    stream->options.scope = scope;
}

static const char *get_name(ggml_backend_t backend) {
    return ggml_backend_dev_name(backend->device);
}

static void free_stream(ggml_backend_t backend) {
    struct stream *stream = backend->context;
    synchronize(backend);
    forget(stream, &stream->kept);
    succeeds(ops.api->release(stream->device->handle, stream->options.workspace));
    succeeds(ops.api->stream_destroy(stream->device->handle, stream->options.stream));
    ops.api->scope_destroy((opdock_scope *)stream->options.scope);
    ggml_backend_free(stream->cpu);
    free(stream);
}

ggml_backend_t stream_create(ggml_backend_dev_t ggml_device, const char *params) {
    static ggml_guid guid = {'o', 'p', 'd', 'o', 'c', 'k'};
    struct device *device = ggml_device->context;
    struct stream *stream = calloc(1, sizeof *stream);
    (void)params;
    if (!stream || !succeeds(ops.api->stream_create(device->handle, &stream->options.stream))) {
        free(stream);
        return NULL;
    }
    stream->device = device;
    stream->options.size = sizeof stream->options;
    stream->ggml = (struct ggml_backend){.guid = &guid,
                                         .iface = {.get_name = get_name,
                                                   .free = free_stream,
                                                   .synchronize = synchronize,
                                                   .graph_compute = graph_compute,
                                                   .graph_optimize = graph_optimize},
                                         .device = ggml_device,
                                         .context = stream};
    return &stream->ggml;
}
