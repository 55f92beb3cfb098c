/* sample. */
#include "common/builtin.h"
#include "common/checks.h"
#include "sample.h"
#include "sample_cases.h"

#include <float.h>
#include <stdio.h>

enum { MAX_LENGTH = 1 << 30 };

/* A number must be from 0 to `most`. */
static opdock_status check_option(const opdock_job *job, uint32_t position, double most,
                                  const char *range) {
    const opdock_arg *option = &job->args[position];
    const char *name = sample_params[position]->name;
    if (opdock_is_tensor(option)) {
        TRY(position == OPDOCK_SAMPLE_TOP_K ? check_indices(job, option, name)
                                            : check_floats(job, option, name, 0));
        return check_shape(job, option, name, option->type, 1, job->args->shape);
    }
    const opdock_value value = option->value;
    const double number = value.tag == OPDOCK_TAG_INT ? (double)value.as.i : value.as.f;
    return number >= 0 && number <= most
               ? OPDOCK_OK
               : job->host->fail(OPDOCK_ERROR_VALUE, "%s must be %s, not %g", name, range, number);
}

static opdock_status infer(const opdock_job *job, opdock_shape *outputs) {
    const opdock_arg *logits = &job->args[OPDOCK_SAMPLE_LOGITS];
    TRY(check_floats(job, logits, "logits", 0));
    if (logits->ndim != 2 || logits->shape[1] < 1 || logits->shape[1] > MAX_LENGTH)
        return job->host->fail(OPDOCK_ERROR_VALUE,
                               "logits must be [B,V], with V from 1 to 2^30, not %s",
                               spelled(logits).text);
    TRY(check_shape(job, &job->args[OPDOCK_SAMPLE_UNIFORM], "uniform", OPDOCK_F32, 1,
                    logits->shape));
    TRY(check_option(job, OPDOCK_SAMPLE_TEMPERATURE, FLT_MAX, "finite and not negative"));
    TRY(check_option(job, OPDOCK_SAMPLE_TOP_K, DBL_MAX, "positive, or 0 to keep all"));
    TRY(check_option(job, OPDOCK_SAMPLE_TOP_P, 1, "from 0 to 1"));
    TRY(check_option(job, OPDOCK_SAMPLE_MIN_P, 1, "from 0 to 1"));
    *outputs = (opdock_shape){OPDOCK_I64, 1, {logits->shape[0]}};
    return OPDOCK_OK;
}

/* A class is the costliest filter that the call may need, with few rows or many. */
enum filter { GREEDY, NO_FILTER, TOP_K, TOP_P, FILTERS };
enum { FEW_ROWS = 8 };

static uint32_t classify(const opdock_job *job) {
    const opdock_sample_call call = opdock_sample_of(job);
    const enum filter filter = !call.temperatures && call.temperature == 0    ? GREEDY
                               : call.top_k < call.length                     ? TOP_K
                               : call.top_ks || call.top_ps || call.top_p < 1 ? TOP_P
                                                                              : NO_FILTER;
    return filter + (call.rows > FEW_ROWS ? FILTERS : 0U);
}

static void typical(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    static const char *const options[FILTERS] = {"temperature=0", "temperature=0.7",
                                                 "top_k=50 top_p=0.9", "top_p=0.9"};
    const int rows = class_index < FILTERS ? 1 : 64;
    snprintf(text, capacity, "%s[%d,128256] f32[%d] %s", dtype, rows, rows,
             options[class_index % FILTERS]);
}

const opdock_op_def op_sample = {SIGNATURE(sample),
                                 .class_count = 2 * FILTERS,
                                 .infer = infer,
                                 .classify = classify,
                                 .typical = typical,
                                 .cases = sample_cases,
                                 .reference = sample_reference,
                                 .fill = sample_fill,
                                 .verify = sample_verify,
                                 .fill_fitted = sample_fill_logits};
