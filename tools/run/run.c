/* opdock run: runs an op on .npy files and writes its outputs. */
#include "run/run.h"

#include "common/ranks.h"
#include "run/npy.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct run {
    opdock_device *device;
    const opdock_op *op;
    const opdock_op_info *info;
    opdock_value args[OPDOCK_MAX_PARAMS];
    opdock_tensor tensors[OPDOCK_MAX_PARAMS];
    int64_t strides[OPDOCK_MAX_PARAMS][OPDOCK_MAX_RANK];
    struct array inputs[OPDOCK_MAX_PARAMS];
    struct array outputs[OPDOCK_MAX_OUTPUTS];
    uint32_t output_params[OPDOCK_MAX_OUTPUTS];
    size_t output_count;
};

static bool uses_host_memory(const struct run *run) {
    return opdock_device_describe(run->device)->traits & OPDOCK_HOST_MEMORY;
}

/* Makes the array argument `index`. It is used in place if the device shares the host's memory. */
static enum exit_status bind_array(struct run *run, uint32_t index, struct array *array,
                                   bool upload) {
    const opdock_shape *shape = &array->shape;
    opdock_tensor *tensor = &run->tensors[index];
    uint64_t stride = 1;
    for (int32_t axis = 0; axis < shape->ndim; axis++) {
        run->strides[index][axis] = (int64_t)stride;
        stride *= (uint64_t)shape->shape[axis];
    }
    *tensor = (opdock_tensor){.data = uses_host_memory(run) ? array->data : NULL,
                              .device = opdock_device_describe(run->device)->place,
                              .ndim = shape->ndim,
                              .dtype = opdock_dtype_of(shape->type),
                              .shape = shape->shape,
                              .strides = array->column_major ? run->strides[index] : NULL};
    run->args[index] = opdock_tensor_value(tensor);
    if (uses_host_memory(run))
        return EXIT_DONE;
    opdock_status status = opdock_allocate(run->device, array->bytes, &tensor->data);
    if (status == OPDOCK_OK && upload)
        status = opdock_transfer(run->device, OPDOCK_TO_DEVICE, tensor->data, 0, array->data,
                                 array->bytes, NULL);
    return report_status(status);
}

/* An updated tensor is read from a file too. */
static bool is_operand(const opdock_param *param) {
    return param->role != OPDOCK_OUTPUT || (param->traits & OPDOCK_UPDATED);
}

/* Returns the parameter that "NAME=VALUE" names, and moves `*operand` to the value. An operand
 * without a name gets the next free input or option. The result is `param_count` if none fits. */
static uint32_t param_for(const struct run *run, const char **operand, uint32_t *next) {
    const opdock_op_info *info = run->info;
    size_t length = strcspn(*operand, "=");
    for (uint32_t i = 0; (*operand)[length] && i < info->param_count; i++) {
        if (strlen(info->params[i]->name) == length &&
            strncmp(*operand, info->params[i]->name, length) == 0) {
            *operand += length + 1;
            return i;
        }
    }
    if ((*operand)[length] && !memchr(*operand, '/', length) && access(*operand, F_OK) != 0)
        return info->param_count;
    while (*next < info->param_count &&
           (!is_operand(info->params[*next]) || run->args[*next].tag != OPDOCK_TAG_ABSENT))
        ++*next;
    return *next < info->param_count ? (*next)++ : *next;
}

static enum exit_status read_operand(struct run *run, const char *operand, uint32_t *next) {
    const char *name = run->info->name;
    uint32_t index = param_for(run, &operand, next);
    if (index == run->info->param_count)
        return print_error(EXIT_USAGE, "%s has no parameter for \"%s\"; see opdock list", name,
                           operand);
    const opdock_param *param = run->info->params[index];
    if (!is_operand(param))
        return print_error(EXIT_USAGE, "%s: name the file for %s with -o", name, param->name);
    if (run->args[index].tag != OPDOCK_TAG_ABSENT)
        return print_error(EXIT_USAGE, "%s: %s is given twice", name, param->name);
    opdock_status parsed = opdock_value_parse(run->op, index, operand, &run->args[index]);
    if (parsed == OPDOCK_OK || !(param->takes & OPDOCK_TAKES_TENSOR))
        return report_usage(parsed);
    enum exit_status status = npy_read(operand, &run->inputs[index]);
    return status == EXIT_DONE ? bind_array(run, index, &run->inputs[index], true) : status;
}

static enum exit_status prepare(struct run *run, const struct session *session) {
    if (!session->operands.count)
        return print_error(EXIT_USAGE, "run needs an op; see opdock run --help");
    if (report_usage(opdock_op_find(session->context, session->operands.items[0], &run->op)))
        return EXIT_USAGE;
    const opdock_op_info *info = run->info = opdock_op_describe(run->op);
    if (comm_position(run->op) >= 0)
        return print_error(EXIT_USAGE, "%s needs ranks, which only check, bench and explain start",
                           info->name);
    for (uint32_t i = 0; i < info->param_count; i++)
        if (info->params[i]->takes == OPDOCK_TAKES(OPDOCK_TAG_PACKED))
            return print_error(EXIT_USAGE, "%s needs a packed weight, which no file holds",
                               info->name);
    enum exit_status status =
        report_status(opdock_device_open(session->context, session->device_name, &run->device));
    uint32_t next = 0;
    for (size_t i = 1; i < session->operands.count && status == EXIT_DONE; i++)
        status = read_operand(run, session->operands.items[i], &next);
    for (uint32_t i = 0; i < info->param_count && status == EXIT_DONE; i++)
        if (is_operand(info->params[i]) && run->args[i].tag == OPDOCK_TAG_ABSENT &&
            !(info->params[i]->takes & OPDOCK_TAKES(OPDOCK_TAG_ABSENT)))
            status =
                print_error(EXIT_USAGE, "%s: %s is missing", info->name, info->params[i]->name);
    return status;
}

static enum exit_status make_output(struct run *run, uint32_t index, const opdock_shape *shape) {
    run->output_params[run->output_count] = index;
    struct array *array = &run->outputs[run->output_count++];
    if (is_operand(run->info->params[index])) {
        *array = run->inputs[index];
        run->inputs[index].data = NULL;
        return EXIT_DONE;
    }
    array->shape = *shape;
    array->bytes = (size_t)opdock_type_size(shape->type);
    for (int32_t axis = 0; axis < shape->ndim; axis++) /* the query has ruled out overflow */
        array->bytes *= (size_t)shape->shape[axis];
    array->data = malloc(array->bytes ? array->bytes : 1);
    if (!array->data)
        return print_error(EXIT_FAILED, "no memory for the output %s",
                           opdock_spell(shape->type, shape->ndim, shape->shape).text);
    return bind_array(run, index, array, false);
}

static enum exit_status make_outputs(struct run *run, const struct session *session,
                                     const opdock_plan *plan) {
    enum exit_status status = EXIT_DONE;
    for (uint32_t i = 0, output = 0; output < plan->output_count && status == EXIT_DONE; i++)
        if (run->info->params[i]->role == OPDOCK_OUTPUT &&
            plan->outputs[output++].type != OPDOCK_TYPE_COUNT)
            status = make_output(run, i, &plan->outputs[output - 1]);
    if (status != EXIT_DONE || session->outputs.count == run->output_count)
        return status;
    return print_error(EXIT_USAGE, "%s needs %zu -o FILE, one for each output, and got %zu",
                       run->info->name, run->output_count, session->outputs.count);
}

static void print_json(const struct run *run, const struct session *session, const char *impl) {
    opdock_text json = {0};
    opdock_json_open(&json, NULL, '{');
    opdock_json_string(&json, "op", run->info->name);
    opdock_json_string(&json, "device", opdock_device_describe(run->device)->name);
    opdock_json_string(&json, "impl", impl);
    opdock_json_open(&json, "outputs", '[');
    for (size_t i = 0; i < run->output_count; i++) {
        const opdock_shape *shape = &run->outputs[i].shape;
        opdock_json_open(&json, NULL, '{');
        opdock_json_string(&json, "path", session->outputs.items[i]);
        opdock_json_string(&json, "tensor",
                           opdock_spell(shape->type, shape->ndim, shape->shape).text);
        opdock_json_close(&json, '}');
    }
    opdock_json_close(&json, ']');
    print_json_object(&json);
}

static enum exit_status compute(struct run *run, const struct session *session) {
    const uint32_t count = run->info->param_count;
    opdock_options options = {.size = sizeof options, .scope = session->scope};
    opdock_plan plan = {.size = sizeof plan};
    enum exit_status status =
        report_status(opdock_query(run->device, run->op, run->args, count, &options, &plan));
    if (status == EXIT_DONE)
        status = make_outputs(run, session, &plan);
    /* The route may depend on the outputs' addresses, so it is looked up only now. */
    const opdock_case call = {.count = count, .op = run->op, .args = run->args};
    struct json explained = {0};
    if (status == EXIT_DONE)
        status = session_explain(run->device, &call, session->scope, &explained);
    if (status == EXIT_DONE)
        status = report_status(opdock_call(run->device, run->op, run->args, count, &options));
    if (status == EXIT_DONE)
        status = report_status(opdock_synchronize(run->device, NULL));
    for (size_t i = 0; i < run->output_count && status == EXIT_DONE && !uses_host_memory(run); i++)
        status = report_status(opdock_transfer(run->device, OPDOCK_TO_HOST,
                                               run->tensors[run->output_params[i]].data, 0,
                                               run->outputs[i].data, run->outputs[i].bytes, NULL));
    if (status == EXIT_DONE)
        status = npy_write_all(session->destinations, run->outputs, run->output_count);
    if (status == EXIT_DONE && session->json)
        print_json(run, session, json_field(explained, "chosen"));
    json_free(explained);
    return status;
}

enum exit_status run_main(struct session *session) {
    struct run *run = must(calloc(1, sizeof *run));
    enum exit_status status = prepare(run, session);
    if (status == EXIT_DONE)
        status = compute(run, session);
    for (size_t i = 0; i < OPDOCK_MAX_PARAMS; i++) {
        if (run->tensors[i].data && !uses_host_memory(run))
            opdock_release(run->device, run->tensors[i].data);
        free(run->inputs[i].data);
    }
    for (size_t i = 0; i < OPDOCK_MAX_OUTPUTS; i++)
        free(run->outputs[i].data);
    free(run);
    return status;
}
