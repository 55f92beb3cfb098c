/* survey DEVICE DTYPE: times thousands of cases, once each, for `python -m peers.routes`.
 *
 * It takes one sample as `opdock bench --quick` does, but all cases share one pool of buffers.
 * A line of input is "CASE|IMPL IMPL ...". A line of output is "CASE|TYPICAL|IMPL=SECONDS ...",
 * with the typical case of its class, and the implementations that accepted it. */
#include "bench/timer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DISTINCT_ELEMENTS = 4194319 }; /* prime, so that rows differ */
static const size_t pool_bytes = (size_t)1 << 30;

struct survey {
    opdock_context *context;
    opdock_device *device;
    const char *dtype;
    struct buffer_pool pool; /* created when the first case is timed */
};

static void require(bool ok) {
    if (ok)
        return;
    fprintf(stderr, "survey: %s\n", opdock_last_error());
    exit(1);
}

static void create_pool(struct survey *survey) {
    char *case_text = format_string("sort %s[%d]", survey->dtype, DISTINCT_ELEMENTS);
    opdock_case *example = NULL;
    require(opdock_case_parse(survey->context, case_text, &example) == OPDOCK_OK);
    require(buffer_pool_create(&survey->pool, survey->device, pool_bytes, example) == OPDOCK_OK);
    opdock_case_free(example);
    free(case_text);
}

static void time_impl(opdock_context *context, struct bench_buffers *buffers, const char *impl) {
    opdock_scope *scope = NULL;
    double seconds = 0;
    require(opdock_scope_create(context, NULL, impl, &scope) == OPDOCK_OK);
    struct timer timer = {.buffers = buffers, .scope = scope};
    const opdock_status status = timer_sample(&timer, &seconds);
    require(status == OPDOCK_OK || status == OPDOCK_ERROR_UNSUPPORTED);
    if (status == OPDOCK_OK)
        printf("%s=%.4g ", impl, seconds);
    opdock_scope_destroy(scope);
}

/* Times nothing if the case is too large for the pool. */
static void time_case(struct survey *survey, const char *case_text, char *impls) {
    struct ranks ranks = {.count = 1, .members = {{.device = survey->device}}};
    struct bench_buffers *buffers = NULL;
    bool fits = false;
    if (!survey->pool.device)
        create_pool(survey);
    require(bench_buffers_create(survey->context, &ranks, case_text, QUICK_SAMPLES, &buffers) ==
            OPDOCK_OK);
    require(bench_buffers_use_pool(buffers, &survey->pool, &fits) == OPDOCK_OK);
    for (const char *impl = NULL; fits && (impl = strsep(&impls, " \n"));)
        if (*impl)
            time_impl(survey->context, buffers, impl);
    bench_buffers_destroy(buffers);
}

static void survey_line(struct survey *survey, char *line) {
    const char *case_text = strsep(&line, "|\n");
    char *class_name = class_name_of(survey->context, survey->device, case_text);
    require(class_name);
    printf("%s|%s|", case_text, strchr(class_name, ' ') + 1); /* without the op's name */
    free(class_name);
    if (line && line[strspn(line, " \n")])
        time_case(survey, case_text, line);
    printf("\n");
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: survey DEVICE DTYPE <CASES\n");
        return 2;
    }
    struct survey survey = {.dtype = argv[2]};
    require(opdock_open(NULL, &survey.context) == OPDOCK_OK);
    require(opdock_device_open(survey.context, argv[1], &survey.device) == OPDOCK_OK);
    for (char line[1024]; fgets(line, sizeof line, stdin); fflush(stdout))
        survey_line(&survey, line);
    buffer_pool_destroy(&survey.pool);
    opdock_close(survey.context);
    return 0;
}
