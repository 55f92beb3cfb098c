/* An op for fakes to define: out = x, on rows of u8, with a class for small rows and one for large.
 */
#ifndef OPDOCK_TESTS_ECHO_H
#define OPDOCK_TESTS_ECHO_H

#include <opdock/sdk/testing.h>

#include <stdio.h>
#include <string.h>

enum { ECHO_X, ECHO_OUT };
enum { ECHO_LARGE = 1000 };

static opdock_status echo_infer(const opdock_job *job, opdock_shape *outputs) {
    const opdock_arg *x = &job->args[ECHO_X];
    if (x->type != OPDOCK_U8 || x->ndim != 1 || !x->dense)
        return job->host->fail(OPDOCK_ERROR_TYPE, "x must be a row of u8");
    *outputs = (opdock_shape){OPDOCK_U8, 1, {x->count}};
    return OPDOCK_OK;
}

static uint32_t echo_classify(const opdock_job *job) {
    return job->args[ECHO_X].count >= ECHO_LARGE;
}

static void echo_typical(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    snprintf(text, capacity, "%s[%d]", dtype, class_index ? 1 << 19 : 100);
}

static opdock_status echo(const opdock_job *job) {
    memcpy(job->args[ECHO_OUT].first, job->args[ECHO_X].first, (size_t)job->args[ECHO_X].count);
    return OPDOCK_OK;
}

static const opdock_param echo_x = {
    .size = sizeof echo_x, .name = "x", .takes = OPDOCK_TAKES_TENSOR};
static const opdock_param echo_out = {
    .size = sizeof echo_out, .role = OPDOCK_OUTPUT, .name = "out", .takes = OPDOCK_TAKES_TENSOR};
static const opdock_param *const echo_params[] = {&echo_x, &echo_out, NULL};

#define ECHO_OP(op_name)                                                                           \
    {                                                                                              \
        .size = sizeof(opdock_op_def), .class_count = 2, .name = (op_name), .params = echo_params, \
        .infer = echo_infer, .classify = echo_classify, .typical = echo_typical,                   \
        .cases = "[check]\nu8[100]\nu8[3000]", .reference = echo, .fill = opdock_fill_numbers,     \
        .verify = opdock_verify_exact                                                              \
    }

#endif
