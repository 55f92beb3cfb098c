/* Plugins that all implement maker.echo. FAULT is the plugin's name, and says what its copy of the
 * definitions is like:
 *
 *   maker, carrier    the same; they also pack a row with maker.seal, and read it with maker.open
 *   bare              it has none
 *   is_later          of a later revision, with one more option
 *   renames, overwrites   a parameter differs
 *   infers_more       its output is twice as long
 *   infers_rarely     the same, but only for 7 elements
 *   usurps            it is named after the reference */
#include "echo.h"

#define IS(name) (strcmp(FAULT, name) == 0)

static opdock_status infer(const opdock_job *job, opdock_shape *outputs) {
    const opdock_status status = echo_infer(job, outputs);
    if (IS("infers_more") || (IS("infers_rarely") && job->args[ECHO_X].count == 7))
        outputs->shape[0] *= 2;
    return status;
}

static opdock_status steps(const opdock_job *job) {
    const opdock_value args[] = {job->args[ECHO_X].value, job->args[ECHO_OUT].value};
    return job->host->call(job, 0, args, 2);
}

static void describe_packed(const opdock_job *job, opdock_packed *packed) {
    packed->ndim = 1;
    packed->shape[0] = job->args[ECHO_X].count;
}

static void typical_reader(const opdock_job *job, const char *origin, char *text, size_t capacity) {
    (void)job;
    snprintf(text, capacity, "maker.open %s", origin);
}

static void typical_open(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    (void)class_index;
    snprintf(text, capacity, "maker.seal(%s[100])", dtype);
}

static const char *measure(const opdock_packed *packed, int64_t *bytes) {
    *bytes = packed->shape[0];
    return NULL;
}

static const opdock_param sealed_in = {
    .size = sizeof sealed_in, .name = "x", .takes = OPDOCK_TAKES(OPDOCK_TAG_PACKED)};
static const opdock_param sealed_out = {.size = sizeof sealed_out,
                                        .role = OPDOCK_OUTPUT,
                                        .name = "out",
                                        .takes = OPDOCK_TAKES(OPDOCK_TAG_PACKED)};
static const opdock_op_def seal_op = {.size = sizeof seal_op,
                                      .name = "maker.seal",
                                      .params =
                                          (const opdock_param *const[]){&echo_x, &sealed_out, NULL},
                                      .infer = echo_infer,
                                      .typical = echo_typical,
                                      .describe_packed = describe_packed,
                                      .typical_reader = typical_reader};
static const opdock_op_def open_op = {
    .size = sizeof open_op,
    .name = "maker.open",
    .params = (const opdock_param *const[]){&sealed_in, &echo_out, NULL},
    .infer = echo_infer,
    .typical = typical_open};
static const opdock_format format = {.size = sizeof format, .name = "row", .measure = measure};
static const opdock_param option = {.size = sizeof option,
                                    .role = OPDOCK_OPTION,
                                    .name = "gain",
                                    .takes = OPDOCK_TAKES(OPDOCK_TAG_INT) |
                                             OPDOCK_TAKES(OPDOCK_TAG_ABSENT),
                                    .since = 1,
                                    .preset = {OPDOCK_TAG_INT, 0, {1}}};

#define IMPL(op_name, ...)                                                                         \
    { .size = sizeof(opdock_impl), .name = "plain", .op = op_name, .kind = "cpu", __VA_ARGS__ }

static opdock_param out;
static const opdock_param *params[] = {&echo_x, &out, NULL, NULL};
static opdock_op_def echo_op = ECHO_OP("maker.echo");
static opdock_impl echo_impl = IMPL("maker.echo", .run = echo);
static const opdock_impl seal_impl = IMPL("maker.seal", .run = echo, .format = &format);
static const opdock_impl open_impl = IMPL("maker.open", .run = echo, .format = &format);
static const opdock_op_def *ops[] = {&echo_op, &seal_op, &open_op, NULL};
static const opdock_impl *impls[] = {&echo_impl, &seal_impl, &open_impl, NULL};
static const opdock_plugin self = {
    .size = sizeof self, .abi = OPDOCK_ABI, .name = FAULT, .ops = ops, .impls = impls};

opdock_status opdock_plugin_entry(const opdock_host *host, const opdock_plugin **plugin) {
    static const char *const calls[] = {"copy", NULL};
    (void)host;
    out = echo_out;
    out.name = IS("renames") ? "result" : out.name;
    out.in_place = IS("overwrites");
    params[2] = IS("is_later") ? &option : NULL;
    echo_op.name = IS("usurps") ? "reference.echo" : echo_op.name;
    echo_op.help = FAULT;
    echo_op.params = params;
    echo_op.infer = infer;
    echo_op.steps = steps;
    echo_op.calls = calls;
    echo_impl.revision = IS("is_later");
    echo_impl.fixed_priority = IS("maker") ? 2 : IS("carrier") ? 1 : 3;
    if (!IS("maker") && !IS("carrier")) {
        ops[!IS("bare")] = NULL;
        impls[1] = NULL;
    }
    *plugin = &self;
    return OPDOCK_OK;
}
