/* The operations and their order are those that cuDNN's own frontend gives attention. Other orders
 * compute the same, but may find no engine. */
#include "graph.h"

#include <stdbool.h>

enum { MAX_OPERATIONS = 16, ALIGNMENT = 16 };

struct graph {
    struct builder *builder;
    int64_t scores[AXES], rows[AXES]; /* the shapes of the scores, and of one number for each row */
    int64_t last_id;
    int count;
    descriptor operations[MAX_OPERATIONS];
};

static descriptor tensor(struct builder *builder, int64_t id, cudnnDataType_t type,
                         const int64_t *shape, const int64_t *strides) {
    const int64_t alignment = ALIGNMENT;
    const bool is_virtual = id > ARGUMENTS;
    const bool by_value = id > TENSORS && !is_virtual;
    descriptor made = make(builder, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    set(builder, made, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &id);
    set(builder, made, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type);
    set(builder, made, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, AXES, shape);
    set(builder, made, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, AXES, strides);
    set(builder, made, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &alignment);
    set(builder, made, CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &is_virtual);
    set(builder, made, CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, 1, &by_value);
    return finalize(builder, made);
}

static descriptor scalar(struct graph *graph, int argument, cudnnDataType_t type) {
    static const int64_t ones[AXES] = {1, 1, 1, 1};
    return tensor(graph->builder, argument + 1, type, ones, ones);
}

/* K is given transposed. */
static descriptor operand(struct graph *graph, const struct problem *problem, int argument) {
    int64_t shape[AXES];
    int64_t strides[AXES];
    for (int axis = 0; axis < AXES; axis++) {
        const int from = argument == K && axis >= ROW ? ROW + COLUMN - axis : axis;
        shape[axis] = problem->shapes[argument][from];
        strides[axis] = problem->strides[argument][from];
    }
    return tensor(graph->builder, argument + 1, (cudnnDataType_t)problem->type, shape, strides);
}

/* One that is never stored. */
static descriptor intermediate(struct graph *graph, cudnnDataType_t type, const int64_t *shape) {
    int64_t strides[AXES] = {[COLUMN] = 1};
    for (int axis = COLUMN; axis > 0; axis--)
        strides[axis - 1] = strides[axis] * shape[axis];
    return tensor(graph->builder, ++graph->last_id, type, shape, strides);
}

static descriptor like_scores(struct graph *graph, cudnnDataType_t type) {
    return intermediate(graph, type, graph->scores);
}

static descriptor like_rows(struct graph *graph) {
    return intermediate(graph, CUDNN_DATA_FLOAT, graph->rows);
}

static void add_operation(struct graph *graph, descriptor operation) {
    graph->operations[graph->count++] = finalize(graph->builder, operation);
}

static descriptor multiply(struct graph *graph, descriptor left, descriptor right, descriptor out) {
    struct builder *builder = graph->builder;
    const cudnnDataType_t sums = CUDNN_DATA_FLOAT;
    descriptor how = make(builder, CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    set(builder, how, CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &sums);
    descriptor operation = make(builder, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
    attach(builder, operation, CUDNN_ATTR_OPERATION_MATMUL_ADESC, left);
    attach(builder, operation, CUDNN_ATTR_OPERATION_MATMUL_BDESC, right);
    attach(builder, operation, CUDNN_ATTR_OPERATION_MATMUL_CDESC, out);
    attach(builder, operation, CUDNN_ATTR_OPERATION_MATMUL_DESC, finalize(builder, how));
    add_operation(graph, operation);
    return out;
}

static descriptor reduce_rows(struct graph *graph, cudnnReduceTensorOp_t mode, descriptor scores) {
    struct builder *builder = graph->builder;
    const cudnnDataType_t sums = CUDNN_DATA_FLOAT;
    descriptor out = like_rows(graph);
    descriptor how = make(builder, CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    set(builder, how, CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, 1, &mode);
    set(builder, how, CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &sums);
    descriptor operation = make(builder, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR);
    attach(builder, operation, CUDNN_ATTR_OPERATION_REDUCTION_XDESC, scores);
    attach(builder, operation, CUDNN_ATTR_OPERATION_REDUCTION_YDESC, out);
    attach(builder, operation, CUDNN_ATTR_OPERATION_REDUCTION_DESC, finalize(builder, how));
    add_operation(graph, operation);
    return out;
}

struct pointwise {
    cudnnPointwiseMode_t mode;
    descriptor first, second, condition;
    cudnnDataType_t precision; /* f32 unless it is given */
    int64_t axis;              /* of an index */
};

static descriptor apply(struct graph *graph, descriptor out, struct pointwise step) {
    struct builder *builder = graph->builder;
    descriptor how = make(builder, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    set(builder, how, CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &step.mode);
    set(builder, how, CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1, &step.precision);
    if (step.mode == CUDNN_POINTWISE_GEN_INDEX)
        set(builder, how, CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, 1, &step.axis);
    descriptor operation = make(builder, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    attach(builder, operation, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
           finalize(builder, how));
    attach(builder, operation, CUDNN_ATTR_OPERATION_POINTWISE_XDESC, step.first);
    attach(builder, operation, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, step.second);
    attach(builder, operation, CUDNN_ATTR_OPERATION_POINTWISE_TDESC, step.condition);
    attach(builder, operation, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, out);
    add_operation(graph, operation);
    return out;
}

#define APPLY(out, name, ...)                                                                      \
    apply(graph, out, (struct pointwise){.mode = CUDNN_POINTWISE_##name, .first = __VA_ARGS__})
#define SCORES(type) like_scores(graph, CUDNN_DATA_##type)

static descriptor hide_later_keys(struct graph *graph, descriptor scores, bool bottom_right) {
    descriptor last = APPLY(SCORES(INT32), GEN_INDEX, scores, .axis = ROW);
    descriptor key = APPLY(SCORES(INT32), GEN_INDEX, scores, .axis = COLUMN);
    if (bottom_right) {
        last = APPLY(SCORES(INT32), ADD, last, scalar(graph, KEY_COUNT, CUDNN_DATA_INT32),
                     .precision = CUDNN_DATA_INT32);
        last = APPLY(SCORES(INT32), SUB, last, scalar(graph, QUERY_COUNT, CUDNN_DATA_INT32),
                     .precision = CUDNN_DATA_INT32);
    }
    descriptor seen = APPLY(SCORES(BOOLEAN), CMP_GE, last, key, .precision = CUDNN_DATA_BOOLEAN);
    return APPLY(SCORES(FLOAT), BINARY_SELECT, scores, scalar(graph, HIDDEN, CUDNN_DATA_FLOAT),
                 seen);
}

/* Nothing reads the log-sum-exp, but it is part of the pattern. */
static descriptor softmax(struct graph *graph, descriptor scores, cudnnDataType_t type) {
    descriptor row_max = reduce_rows(graph, CUDNN_REDUCE_TENSOR_MAX, scores);
    descriptor exponents = APPLY(SCORES(FLOAT), SUB, scores, row_max);
    descriptor weights = APPLY(SCORES(FLOAT), EXP, exponents);
    descriptor total = reduce_rows(graph, CUDNN_REDUCE_TENSOR_ADD, weights);
    descriptor logarithm = APPLY(like_rows(graph), LOG, total);
    APPLY(like_rows(graph), ADD, row_max, logarithm);
    return APPLY(like_scores(graph, type), DIV, weights, total);
}

descriptor attention_graph(struct builder *builder, cudnnHandle_t handle,
                           const struct problem *problem) {
    const int64_t *of_q = problem->shapes[Q];
    struct graph *graph =
        &(struct graph){.builder = builder,
                        .scores = {of_q[BATCH], of_q[HEAD], of_q[ROW], problem->shapes[K][ROW]},
                        .rows = {of_q[BATCH], of_q[HEAD], of_q[ROW], 1},
                        .last_id = ARGUMENTS};
    descriptor scores =
        multiply(graph, operand(graph, problem, Q), operand(graph, problem, K), SCORES(FLOAT));
    scores = APPLY(SCORES(FLOAT), MUL, scores, scalar(graph, SCALE, CUDNN_DATA_FLOAT));
    if (problem->masking != UNMASKED)
        scores = hide_later_keys(graph, scores, problem->masking == BOTTOM_RIGHT);
    descriptor weights = softmax(graph, scores, (cudnnDataType_t)problem->type);
    multiply(graph, weights, operand(graph, problem, V), operand(graph, problem, OUT));
    descriptor whole = make(builder, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    set(builder, whole, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, graph->count,
        graph->operations);
    set(builder, whole, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &handle);
    return finalize(builder, whole);
}
