/* opdock bench
 *
 * The device's bare loops over as many bytes race first. The winner, as the ceiling, then races the
 * implementations afresh, since the best of several noisy times flatters. In a race the contenders
 * take turns, one sample each, so that a busy moment of the machine falls on all alike. */
#include "bench.h"

#include <stdlib.h>
#include <time.h>

enum {
    SAMPLES = 7,
    MAX_SETS = 256,   /* of inputs to rotate through */
    MAX_QUEUED = 512, /* calls in a sample, where they wait in a queue or a graph */
    MAX_DIRECT = 1 << 20,
    HOST_CALLS = 100, /* few enough that the queue never fills and blocks the host */
    SET_ALIGNMENT = 4096,
    /* Made up once and repeated; primes, so that rows differ. Selection feels repeats in a row. */
    FILL_ELEMENTS = 262147,
    LONG_FILL_ELEMENTS = 16777259,
    QUICK = 16 /* times shorter samples */
};
static const double sample_seconds = 0.01;

/* Buffers hold `sets` copies one after another. */
struct field {
    opdock_device *device;
    const opdock_device_info *info;
    opdock_case *parsed;
    uint64_t read, written;
    size_t sets;
    bool quick;
    size_t workspace_bytes; /* in a graph, the device's own scratch would add nodes to the time */
    void *workspace;
    void *buffers[OPDOCK_MAX_PARAMS];
    uint64_t offsets[OPDOCK_MAX_PARAMS];
    void *bare[MAX_SETS];
};

struct contender {
    struct field *field;
    const char *name;
    opdock_scope *scope; /* NULL for a bare loop */
    const opdock_scope *flags;
    uint32_t ceiling;
    bool empty; /* a bare loop over no bytes */
    size_t calls;
    double samples[SAMPLES], host_samples[SAMPLES];
};

static size_t set_bytes(size_t bytes) {
    return (bytes + SET_ALIGNMENT - 1) / SET_ALIGNMENT * SET_ALIGNMENT;
}

static opdock_status work(void *user, void *stream) {
    const struct contender *contender = user;
    struct field *field = contender->field;
    opdock_case *parsed = field->parsed;
    opdock_options options = {.size = sizeof options,
                              .stream = stream,
                              .workspace = field->workspace,
                              .workspace_bytes = field->workspace_bytes,
                              .scope = contender->scope ? contender->scope : contender->flags};
    uint64_t read = contender->empty ? 0 : field->read;
    uint64_t written = contender->empty ? 0 : field->written;
    opdock_status status = OPDOCK_OK;
    for (size_t call = 0, set = 0; call < contender->calls && status == OPDOCK_OK; call++) {
        for (uint32_t i = 0; field->sets > 1 && i < parsed->count; i++)
            parsed->tensors[i].byte_offset = field->offsets[i] + set * set_bytes(parsed->bytes[i]);
        status = contender->scope
                     ? opdock_call(field->device, parsed->op, parsed->args, parsed->count, &options)
                     : opdock_ceiling(field->device, contender->ceiling, field->bare[set], read,
                                      written, &options);
        set = set + 1 == field->sets ? 0 : set + 1;
    }
    return status;
}

static opdock_status new_filled(const struct field *field, uint32_t param, uint64_t seed,
                                size_t bytes, size_t distinct, void **buffer) {
    const opdock_case *parsed = field->parsed;
    opdock_type type = opdock_type_of(parsed->tensors[param].dtype);
    size_t block_bytes = distinct * parsed->tensors[param].dtype.bits / 8;
    void *block = must(malloc(block_bytes));
    opdock_status status = opdock_allocate(field->device, bytes, buffer);
    if (status == OPDOCK_OK)
        status =
            opdock_fill(parsed->op, param, OPDOCK_FOR_BENCH, seed, type, block, (int64_t)distinct);
    for (size_t at = 0; at < bytes && status == OPDOCK_OK; at += block_bytes)
        status = opdock_transfer(field->device, OPDOCK_TO_DEVICE, *buffer, at, block,
                                 bytes - at < block_bytes ? bytes - at : block_bytes, NULL);
    free(block);
    return status;
}

static opdock_status field_create(struct field *field, uint64_t seed) {
    opdock_case *parsed = field->parsed;
    opdock_status status =
        opdock_traffic(parsed->op, parsed->args, parsed->count, &field->read, &field->written);
    uint64_t bytes = field->read + field->written;
    field->sets = field->info->cache_bytes ? 2 + 2 * field->info->cache_bytes / (bytes + 1) : 1;
    const size_t most_sets = field->quick ? MAX_SETS / QUICK : MAX_SETS;
    field->sets = field->sets < most_sets ? field->sets : most_sets;
    uint32_t first = parsed->count;
    for (uint32_t i = 0; i < parsed->count && status == OPDOCK_OK; i++) {
        if (parsed->args[i].tag != OPDOCK_TAG_TENSOR || parsed->owner[i] != i)
            continue;
        first = first < i ? first : i;
        const opdock_tensor *tensor = &parsed->tensors[i];
        const bool long_rows = tensor->ndim && tensor->shape[tensor->ndim - 1] > FILL_ELEMENTS;
        status = new_filled(field, i, seed, field->sets * set_bytes(parsed->bytes[i]),
                            long_rows && i == first && !field->quick ? LONG_FILL_ELEMENTS
                                                                     : FILL_ELEMENTS,
                            &field->buffers[i]);
    }
    for (uint32_t i = 0; i < parsed->count; i++) {
        field->offsets[i] = parsed->tensors[i].byte_offset;
        parsed->tensors[i].data = field->buffers[parsed->owner[i]];
        parsed->tensors[i].device = field->info->place;
    }
    const size_t bare = field->info->ceilings[0] && !field->quick ? field->sets : 0;
    for (size_t set = 0; set < bare && status == OPDOCK_OK; set++)
        status = new_filled(field, first, seed, bytes, FILL_ELEMENTS, &field->bare[set]);
    if (field->workspace_bytes && status == OPDOCK_OK)
        status = opdock_allocate(field->device, field->workspace_bytes, &field->workspace);
    return status;
}

static void field_destroy(struct field *field) {
    for (size_t i = 0; i < OPDOCK_MAX_PARAMS; i++)
        opdock_release(field->device, field->buffers[i]);
    for (size_t set = 0; set < MAX_SETS; set++)
        opdock_release(field->device, field->bare[set]);
    opdock_release(field->device, field->workspace);
    opdock_case_free(field->parsed);
}

static opdock_status choose_calls(struct contender *contender) {
    const struct field *field = contender->field;
    double most = field->info->traits & OPDOCK_HOST_MEMORY ? MAX_DIRECT : MAX_QUEUED;
    double seconds = 0;
    contender->calls = field->sets;
    opdock_status status = opdock_measure(field->device, work, contender, &seconds);
    double rounds = sample_seconds / (seconds + 1e-9);
    rounds = rounds < most / (double)field->sets ? rounds : most / (double)field->sets;
    rounds /= field->quick ? QUICK : 1;
    contender->calls *= rounds > 1 ? (size_t)rounds : 1;
    return status;
}

/* The time to queue a call, on the host's clock. */
static opdock_status sample_host(struct contender contender, double *seconds) {
    struct timespec start;
    struct timespec end;
    contender.calls = HOST_CALLS;
    clock_gettime(CLOCK_MONOTONIC, &start);
    opdock_status status = work(&contender, NULL);
    clock_gettime(CLOCK_MONOTONIC, &end);
    *seconds =
        ((double)(end.tv_sec - start.tv_sec) + 1e-9 * (double)(end.tv_nsec - start.tv_nsec)) /
        HOST_CALLS;
    return status == OPDOCK_OK ? opdock_synchronize(contender.field->device, NULL) : status;
}

static opdock_status take_sample(struct contender *contender, int round) {
    const struct field *field = contender->field;
    opdock_status status = OPDOCK_OK;
    if (!contender->empty) {
        status = round ? OPDOCK_OK : choose_calls(contender);
        if (status == OPDOCK_OK)
            status = opdock_measure(field->device, work, contender, &contender->samples[round]);
        contender->samples[round] /= (double)contender->calls;
    }
    bool queued = !(field->info->traits & OPDOCK_HOST_MEMORY);
    if (status == OPDOCK_OK && queued && !field->quick && (contender->scope || contender->empty))
        status = sample_host(*contender, &contender->host_samples[round]);
    return status;
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *samples) {
    qsort(samples, SAMPLES, sizeof *samples, by_value);
    return samples[SAMPLES / 2];
}

static opdock_status race(struct contender *all, size_t count, const char *spelled) {
    opdock_status status = OPDOCK_OK;
    for (int round = 0; round < SAMPLES && status == OPDOCK_OK; round++) {
        progress("%d of %d: %s", round + 1, SAMPLES, spelled);
        for (size_t i = 0; i < count && status == OPDOCK_OK; i++)
            status = take_sample(&all[i], round);
    }
    return status;
}

/* Adds the fastest bare loop and an empty launch, if the device has ceilings. */
static opdock_status enlist_ceiling(struct field *field, const opdock_scope *flags,
                                    const char *spelled, struct contender *all, size_t *count) {
    size_t loops = 0;
    while (field->info->ceilings[loops])
        loops++;
    if (!loops || field->quick)
        return OPDOCK_OK;
    struct contender *heat = must(calloc(loops, sizeof *heat));
    for (uint32_t i = 0; i < loops; i++)
        heat[i] = (struct contender){
            .field = field, .name = field->info->ceilings[i], .flags = flags, .ceiling = i};
    opdock_status status = race(heat, loops, spelled);
    size_t best = 0;
    for (size_t i = 1; i < loops; i++)
        best = median(heat[i].samples) < median(heat[best].samples) ? i : best;
    all[(*count)++] = heat[best];
    all[(*count)++] = (struct contender){.field = field, .flags = flags, .empty = true};
    free(heat);
    return status;
}

/* Adds the implementations that take the case. */
static opdock_status enlist_impls(const struct session *session, struct field *field,
                                  const struct words *impls, struct contender *all, size_t *count) {
    const opdock_case *parsed = field->parsed;
    for (size_t i = 0; i < impls->count; i++) {
        struct contender contender = {.field = field, .name = impls->items[i]};
        opdock_status status =
            opdock_scope_create(session->context, session->flags, contender.name, &contender.scope);
        if (status != OPDOCK_OK)
            return status;
        opdock_options options = {.size = sizeof options, .scope = contender.scope};
        opdock_plan plan = {.size = sizeof plan};
        if (opdock_query(field->device, parsed->op, parsed->args, parsed->count, &options, &plan) ==
            OPDOCK_OK)
            all[(*count)++] = contender;
        else
            opdock_scope_destroy(contender.scope);
        if (!(field->info->traits & OPDOCK_HOST_MEMORY) &&
            plan.scratch_bytes > field->workspace_bytes)
            field->workspace_bytes = plan.scratch_bytes;
    }
    return OPDOCK_OK;
}

static void add_results(struct bench_report *output, struct result result, const char *routed,
                        struct contender *all, size_t entrants, size_t count) {
    if (count > entrants) {
        result.ceiling = all[entrants].name;
        result.ceiling_seconds = median(all[entrants].samples);
        result.launch_seconds = median(all[entrants + 1].host_samples);
    }
    for (size_t i = 0; i < entrants; i++) {
        result.impl = all[i].name;
        result.routed = all[i].name == routed;
        result.seconds = median(all[i].samples);
        result.host_seconds = median(all[i].host_samples);
        bench_report_add(output, &result);
    }
}

static enum exit_status time_case(const struct session *session, struct field *field,
                                  const char *spelled, struct bench_report *output, size_t *added) {
    struct words impls = {0};
    int routed = -1;
    size_t count = 0;
    enum exit_status status =
        session_candidates(session, field->device, field->parsed, &impls, &routed);
    struct contender *all = must(calloc(impls.count + 2, sizeof *all));
    if (status == EXIT_DONE)
        status = report(enlist_impls(session, field, &impls, all, &count));
    const size_t entrants = count;
    if (status == EXIT_DONE && entrants)
        status = report(field_create(field, session->seed));
    if (status == EXIT_DONE && entrants)
        status = report(enlist_ceiling(field, session->scope, spelled, all, &count));
    if (status == EXIT_DONE)
        status = report(race(all, count, spelled));
    struct result result = {.spelled = spelled, .bytes = field->read + field->written};
    if (status == EXIT_DONE)
        add_results(output, result, routed < 0 ? NULL : impls.items[routed], all, entrants, count);
    *added += entrants;
    for (size_t i = 0; i < entrants; i++)
        opdock_scope_destroy(all[i].scope);
    free(all);
    words_free(&impls);
    return status;
}

enum exit_status bench_main(struct session *session) {
    opdock_device *device = NULL;
    struct words cases = {0};
    enum exit_status status =
        report(opdock_device_open(session->context, session->device_name, &device));
    if (status != EXIT_DONE)
        return status;
    struct bench_report output = {.json = session->json};
    size_t added = 0;
    bool begun = false;
    status = session_cases(session, device, OPDOCK_FOR_BENCH, &cases);
    if (session->list_only) {
        if (status == EXIT_DONE)
            bench_report_cases(&cases, session->json);
        words_free(&cases);
        return status;
    }
    for (size_t i = 0; i < cases.count && status == EXIT_DONE; i++) {
        struct field field = {
            .device = device, .info = opdock_device_describe(device), .quick = session->quick};
        status = report_usage(opdock_case_parse(session->context, cases.items[i], &field.parsed));
        if (status != EXIT_DONE)
            break;
        if (!begun)
            bench_report_begin(&output, field.info);
        begun = true;
        status = time_case(session, &field, cases.items[i], &output, &added);
        field_destroy(&field);
    }
    if (begun)
        bench_report_end(&output);
    if (status == EXIT_DONE && !added)
        status = complain(EXIT_FAILED, "nothing ran: %s",
                          begun ? "no implementation takes it; see opdock explain"
                                : "the op lists no cases to time; give one");
    words_free(&cases);
    return status;
}
