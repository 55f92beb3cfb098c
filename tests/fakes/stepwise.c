/* A plugin with what ABI 1.1 added for ops: an updated output, a conditional one, a fitted input,
 * steps, and an implementation that makes calls. */
#include <opdock/plugin.h>
#include <opdock/sdk/testing.h>

#include <stdio.h>
#include <string.h>

#define PARAM(param_name, param_role, ...)                                                         \
    &(const opdock_param) {                                                                        \
        .size = sizeof(opdock_param), .name = (param_name), .role = (param_role),                  \
        .takes = __VA_ARGS__                                                                       \
    }
#define OR_ABSENT(tag) (OPDOCK_TAKES(tag) | OPDOCK_TAKES(OPDOCK_TAG_ABSENT))
#define CALL(callee, ...)                                                                          \
    job->host->call(job, callee, (const opdock_value[]){__VA_ARGS__},                              \
                    sizeof((const opdock_value[]){__VA_ARGS__}) / sizeof(opdock_value))

/* ---- stepwise.put: table[ids] = values, on rows. It can count the ids that it skipped. ---- */

enum { TABLE, IDS, VALUES, RETURN_SKIPPED, SKIPPED };

static opdock_status infer_put(const opdock_job *job, opdock_shape *outputs) {
    const opdock_arg *args = job->args;
    for (int i = TABLE; i <= VALUES; i++)
        if (args[i].ndim != 1 || args[i].type != (i == IDS ? OPDOCK_I32 : args[TABLE].type))
            return job->host->fail(OPDOCK_ERROR_TYPE, "it takes rows, with ids in i32");
    if (args[IDS].count != args[VALUES].count)
        return job->host->fail(OPDOCK_ERROR_VALUE, "ids and values differ in length");
    const bool asked = args[RETURN_SKIPPED].value.as.i || args[SKIPPED].value.tag;
    outputs[1] = (opdock_shape){.type = asked ? OPDOCK_I64 : OPDOCK_TYPE_COUNT};
    return OPDOCK_OK;
}

static opdock_status put(const opdock_job *job) {
    const opdock_arg *args = job->args;
    const int64_t size = job->host->type_describe(args[TABLE].type)->bytes;
    int64_t skipped = 0;
    for (int64_t i = 0; i < args[IDS].count; i++) {
        const int64_t id = ((const int32_t *)args[IDS].first)[i * args[IDS].strides[0]];
        if (id < 0 || id >= args[TABLE].count)
            skipped++;
        else
            memcpy(args[TABLE].first + id * args[TABLE].strides[0] * size,
                   args[VALUES].first + i * args[VALUES].strides[0] * size, (size_t)size);
    }
    if (args[SKIPPED].value.tag)
        *(int64_t *)args[SKIPPED].first = skipped;
    return OPDOCK_OK;
}

/* Right only if no id is in range, as with ids that do not fit the table. */
static opdock_status put_nothing(const opdock_job *job) {
    if (job->args[SKIPPED].value.tag)
        *(int64_t *)job->args[SKIPPED].first = job->args[IDS].count;
    return OPDOCK_OK;
}

static void typical_put(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    (void)class_index;
    snprintf(text, capacity, "%s[100] i32[10] %s[10]", dtype, dtype);
}

/* Distinct ids from the table's end, of which the first is out of range. */
static void fill_ids(const opdock_job *job, uint32_t param, opdock_purpose purpose, uint64_t seed,
                     void *elements, int64_t count) {
    (void)param, (void)purpose, (void)seed;
    for (int64_t i = 0; i < count; i++)
        ((int32_t *)elements)[i] = (int32_t)(job->args[TABLE].count - i);
}

static const opdock_op_def put_op = {
    .size = sizeof put_op,
    .name = "stepwise.put",
    .params =
        (const opdock_param *const[]){
            PARAM("table", OPDOCK_OUTPUT, OPDOCK_TAKES_TENSOR, .traits = OPDOCK_UPDATED),
            PARAM("ids", OPDOCK_INPUT, OPDOCK_TAKES_TENSOR, .traits = OPDOCK_FITTED),
            PARAM("values", OPDOCK_INPUT, OPDOCK_TAKES_TENSOR),
            PARAM("return_skipped", OPDOCK_OPTION, OR_ABSENT(OPDOCK_TAG_BOOL),
                  .preset = {.tag = OPDOCK_TAG_BOOL}, .traits = OPDOCK_KEYWORD),
            PARAM("skipped", OPDOCK_OUTPUT, OR_ABSENT(OPDOCK_TAG_TENSOR),
                  .traits = OPDOCK_CONDITIONAL),
            NULL},
    .infer = infer_put,
    .typical = typical_put,
    .cases = "[check]\nf32[50]:-2 i32[7] f32[7]\nf8e4m3[50] i32[7] f8e4m3[7] return_skipped=true",
    .reference = put,
    .fill = opdock_fill_numbers,
    .verify = opdock_verify_exact,
    .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES,
    .fill_fitted = fill_ids};

/* ---- stepwise.median: the middle of an odd row, by sort and copy, after so many `detours` through
 * itself. ---- */

enum { X, DETOURS, OUT };
enum { SORT, COPY, MEDIAN };

static opdock_status infer_median(const opdock_job *job, opdock_shape *outputs) {
    if (job->args[X].ndim != 1 || job->args[X].count % 2 == 0)
        return job->host->fail(OPDOCK_ERROR_VALUE, "x must be a row of odd length");
    *outputs = (opdock_shape){.type = job->args[X].type};
    return OPDOCK_OK;
}

static opdock_status median_steps(const opdock_job *job) {
    const opdock_arg *x = &job->args[X];
    const int64_t detours = job->args[DETOURS].value.as.i;
    const opdock_value absent = {0};
    opdock_tensor row;
    const opdock_value made = opdock_tensor_value(&row);
    opdock_status status = job->host->temporary(job, x->type, 1, x->shape, &row);
    if (status == OPDOCK_OK)
        status = detours ? CALL(COPY, x->value, made) : CALL(SORT, x->value, absent, absent, made);
    if (status != OPDOCK_OK)
        return status;
    if (detours)
        return CALL(MEDIAN, made, opdock_int_value(detours - 1), job->args[OUT].value);
    row.ndim = 0;
    row.byte_offset += (uint64_t)(x->count / 2 * opdock_type_size(x->type));
    return CALL(COPY, made, job->args[OUT].value);
}

static void typical_median(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    (void)class_index;
    snprintf(text, capacity, "%s[101]", dtype);
}

/* Counts the elements below each, so it suits only rows with no NaN. */
static opdock_status median_of_i32(const opdock_job *job) {
    const opdock_arg *x = &job->args[X];
    if (x->type != OPDOCK_I32)
        return job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "the reference is for i32");
    int32_t best = INT32_MIN;
    for (int64_t i = 0; i < x->count; i++) {
        const int32_t value = ((const int32_t *)x->first)[i * x->strides[0]];
        int64_t below = 0;
        for (int64_t j = 0; j < x->count; j++)
            below += ((const int32_t *)x->first)[j * x->strides[0]] < value;
        best = below <= x->count / 2 && value > best ? value : best;
    }
    *(int32_t *)job->args[OUT].first = best;
    return OPDOCK_OK;
}

static const char *const median_calls[] = {"sort", "copy", "stepwise.median", NULL};
static const opdock_op_def median_op = {
    .size = sizeof median_op,
    .name = "stepwise.median",
    .params =
        (const opdock_param *const[]){PARAM("x", OPDOCK_INPUT, OPDOCK_TAKES_TENSOR),
                                      PARAM("detours", OPDOCK_OPTION, OR_ABSENT(OPDOCK_TAG_INT),
                                            .preset = {.tag = OPDOCK_TAG_INT}),
                                      PARAM("out", OPDOCK_OUTPUT, OPDOCK_TAKES_TENSOR), NULL},
    .infer = infer_median,
    .typical = typical_median,
    .cases = "[check]\ni32[1]\ni32[5001]:-2\ni32[5001] detours=3",
    .reference = median_of_i32,
    .fill = opdock_fill_numbers,
    .verify = opdock_verify_exact,
    .steps = median_steps,
    .calls = median_calls};

/* Implementations that make the same calls: one rightly, one without planning them, and one without
 * listing them. */
static const char *plan_median(const opdock_job *job, size_t *scratch_bytes) {
    *scratch_bytes = (size_t)job->flags[0];
    return median_steps(job) == OPDOCK_OK ? NULL : "its calls cannot run";
}

static opdock_status run_median(const opdock_job *job) {
    memset(job->scratch, 1, (size_t)job->flags[0]);
    return median_steps(job);
}

#define IMPL(impl_op, impl_name, ...)                                                              \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = (impl_name), .op = (impl_op), .kind = "cpu",          \
        __VA_ARGS__                                                                                \
    }

static const opdock_impl *const impls[] = {
    IMPL("stepwise.put", "basic", .run = put, .fixed_priority = 2),
    IMPL("stepwise.put", "any", .run = put, .fixed_priority = 1, .types = UINT64_MAX),
    IMPL("stepwise.put", "idle", .run = put_nothing),
    IMPL("stepwise.median", "caller", .accepts = plan_median, .run = run_median,
         .calls = median_calls, .fixed_priority = -20),
    IMPL("stepwise.median", "unplanned", .run = median_steps, .calls = median_calls,
         .fixed_priority = -30),
    IMPL("stepwise.median", "unlisted", .run = median_steps, .fixed_priority = -30),
    NULL};

opdock_status opdock_plugin_entry(const opdock_host *host, const opdock_plugin **plugin) {
    static const opdock_op_def *const ops[] = {&put_op, &median_op, NULL};
    static const opdock_flag spare = {.size = sizeof spare,
                                      .name = "spare",
                                      .help = "bytes of scratch",
                                      .preset = 100,
                                      .min = 1,
                                      .max = 1 << 20};
    static const opdock_flag *const flags[] = {&spare, NULL};
    static const opdock_plugin self = {.size = sizeof self,
                                       .abi = OPDOCK_ABI,
                                       .name = "stepwise",
                                       .ops = ops,
                                       .impls = impls,
                                       .flags = flags};
    (void)host;
    *plugin = &self;
    return OPDOCK_OK;
}
