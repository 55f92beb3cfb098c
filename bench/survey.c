/* survey DEVICE DTYPE: times thousands of cases, once each, for `python -m peers.routes`.
 *
 * It takes samples as `opdock bench --quick` does, but keeps one set of buffers for all cases.
 * A line of input is "CASE|IMPL IMPL ...". A line of output is "CASE|TYPICAL|IMPL=SECONDS ...",
 * with the typical case of its class, and the implementations that took it. */
#include <opdock/opdock.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 4096, MOST_SETS = 16, MOST_CALLS = 32, DISTINCT_ELEMENTS = 4194319 };
static const size_t pool_bytes = (size_t)1 << 30;
static const double brief_seconds = 15e-6; /* a call that needs many beside it to be timed */

struct survey {
    opdock_context *context;
    opdock_device *device;
    void *inputs, *outputs;
    opdock_options options;
    opdock_case *parsed;
    uint64_t offsets[OPDOCK_MAX_PARAMS];
    size_t sets, calls;
};

static void demand(opdock_status status) {
    if (status == OPDOCK_OK)
        return;
    fprintf(stderr, "survey: %s\n", opdock_last_error());
    exit(1);
}

static void allocate(struct survey *survey, const char *dtype) {
    char spelled[64];
    opdock_case *row = NULL;
    snprintf(spelled, sizeof spelled, "sort %s[%d]", dtype, DISTINCT_ELEMENTS);
    demand(opdock_case_parse(survey->context, spelled, &row));
    demand(opdock_allocate(survey->device, pool_bytes, &survey->inputs));
    demand(opdock_allocate(survey->device, pool_bytes, &survey->outputs));
    demand(opdock_allocate(survey->device, pool_bytes, &survey->options.workspace));
    survey->options.workspace_bytes = pool_bytes;
    const size_t bytes = row->bytes[0];
    void *block = malloc(bytes);
    demand(opdock_fill(row->op, 0, OPDOCK_FOR_BENCH, 0, opdock_type_of(row->tensors[0].dtype),
                       block, DISTINCT_ELEMENTS));
    for (size_t at = 0; at < pool_bytes; at += bytes)
        demand(opdock_transfer(survey->device, OPDOCK_TO_DEVICE, survey->inputs, at, block,
                               bytes < pool_bytes - at ? bytes : pool_bytes - at, NULL));
    free(block);
    opdock_case_free(row);
}

static size_t pitch_of(const opdock_case *parsed, uint32_t index) {
    return (parsed->bytes[index] + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

/* False if the case does not fit. */
static bool lay_out(struct survey *survey) {
    opdock_case *parsed = survey->parsed;
    const opdock_device_info *info = opdock_device_describe(survey->device);
    uint64_t read = 0;
    uint64_t written = 0;
    demand(opdock_traffic(parsed->op, parsed->args, parsed->count, &read, &written));
    survey->sets = 2 + 2 * info->cache_bytes / (read + written + 1);
    survey->sets = survey->sets < MOST_SETS ? survey->sets : MOST_SETS;
    size_t used[2] = {0, 0};
    for (uint32_t i = 0; i < parsed->count; i++) {
        if (parsed->args[i].tag != OPDOCK_TAG_TENSOR)
            continue;
        const bool output = opdock_op_describe(parsed->op)->params[i]->role == OPDOCK_OUTPUT;
        parsed->tensors[i].data = output ? survey->outputs : survey->inputs;
        parsed->tensors[i].device = info->place;
        survey->offsets[i] = used[output] + parsed->tensors[i].byte_offset;
        used[output] += survey->sets * pitch_of(parsed, i);
    }
    return used[0] <= pool_bytes && used[1] <= pool_bytes;
}

static opdock_status work(void *user, void *stream) {
    struct survey *survey = user;
    opdock_case *parsed = survey->parsed;
    opdock_status status = OPDOCK_OK;
    survey->options.stream = stream;
    for (size_t call = 0; call < survey->calls && status == OPDOCK_OK; call++) {
        for (uint32_t i = 0; i < parsed->count; i++)
            parsed->tensors[i].byte_offset =
                survey->offsets[i] + call % survey->sets * pitch_of(parsed, i);
        status =
            opdock_call(survey->device, parsed->op, parsed->args, parsed->count, &survey->options);
    }
    return status;
}

static void time_impl(struct survey *survey, const char *impl) {
    opdock_scope *scope = NULL;
    double seconds = 0;
    demand(opdock_scope_create(survey->context, NULL, impl, &scope));
    survey->options.scope = scope;
    survey->calls = survey->sets;
    opdock_status status = opdock_measure(survey->device, work, survey, &seconds);
    if (status == OPDOCK_OK && seconds < brief_seconds * (double)survey->calls) {
        survey->calls *= MOST_CALLS / survey->sets;
        status = opdock_measure(survey->device, work, survey, &seconds);
    }
    if (status != OPDOCK_ERROR_UNSUPPORTED) {
        demand(status);
        printf("%s=%.4g ", impl, seconds / (double)survey->calls);
    }
    opdock_scope_destroy(scope);
}

static void print_typical(const struct survey *survey) {
    static const char key[] = "\"routed_like\": \"";
    const opdock_case *parsed = survey->parsed;
    char *json = NULL;
    demand(opdock_explain(survey->device, parsed->op, parsed->args, parsed->count, NULL, &json));
    const char *typical = strstr(json, key) + strlen(key);
    printf("%.*s|", (int)strcspn(typical, "\""), typical);
    opdock_text_free(json);
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: survey DEVICE DTYPE <CASES\n");
        return 2;
    }
    struct survey survey = {.options = {.size = sizeof survey.options}};
    demand(opdock_open(NULL, &survey.context));
    demand(opdock_device_open(survey.context, argv[1], &survey.device));
    for (char line[1024]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        char *rest = line;
        const char *spelled = strsep(&rest, "|\n");
        demand(opdock_case_parse(survey.context, spelled, &survey.parsed));
        printf("%s|", spelled);
        print_typical(&survey);
        if (rest && rest[strspn(rest, " \n")] && !survey.inputs)
            allocate(&survey, argv[2]);
        const bool fits = lay_out(&survey);
        for (const char *impl = NULL; fits && (impl = strsep(&rest, " \n"));)
            if (*impl)
                time_impl(&survey, impl);
        printf("\n");
        opdock_case_free(survey.parsed);
    }
    opdock_release(survey.device, survey.inputs);
    opdock_release(survey.device, survey.outputs);
    opdock_release(survey.device, survey.options.workspace);
    opdock_close(survey.context);
    return 0;
}
