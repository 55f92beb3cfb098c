#include "matmul.h"

/* Runs the next step unless an earlier one has failed. */
#define THEN(step) (status = status == dnnl_success ? (step) : status)

/* oneDNN takes its number of threads from OpenMP, both when it plans and when it runs. */
static int use_one_thread(void) {
    const int hosts = dnnl.get_max_threads();
    dnnl.set_num_threads(1);
    return hosts;
}

struct matrix {
    dnnl_dims_t shape, strides;
    opdock_type type;
};

static dnnl_data_type_t type_of(const struct matrix *matrix) {
    return matrix->type == OPDOCK_F32    ? dnnl_f32
           : matrix->type == OPDOCK_BF16 ? dnnl_bf16
                                         : dnnl_f16;
}

#if DNNL_VERSION_MAJOR == 2
static dnnl_status_t describe(struct matmul *matmul, const struct matrix *matrices,
                              const_dnnl_primitive_attr_t attributes) {
    dnnl_memory_desc_t memory[SCRATCH] = {{0}};
    dnnl_matmul_desc_t product;
    dnnl_status_t status = dnnl_success;
    for (const struct matrix *at = matrices; at < matrices + SCRATCH; at++)
        if (at->type != OPDOCK_TYPE_COUNT)
            THEN(dnnl.memory_desc_init_by_strides(&memory[at - matrices], 2, at->shape, type_of(at),
                                                  at->strides));
    THEN(dnnl.matmul_desc_init(&product, &memory[X], &memory[WEIGHT], &memory[BIAS], &memory[OUT]));
    THEN(dnnl.primitive_desc_create(&matmul->description, &product, attributes, matmul->engine,
                                    NULL));
    return status;
}
#else
static dnnl_status_t describe(struct matmul *matmul, const struct matrix *matrices,
                              const_dnnl_primitive_attr_t attributes) {
    dnnl_memory_desc_t memory[SCRATCH] = {0};
    dnnl_status_t status = dnnl_success;
    for (const struct matrix *at = matrices; at < matrices + SCRATCH; at++)
        if (at->type != OPDOCK_TYPE_COUNT)
            THEN(dnnl.memory_desc_create_with_strides(&memory[at - matrices], 2, at->shape,
                                                      type_of(at), at->strides));
    THEN(dnnl.matmul_primitive_desc_create(&matmul->description, matmul->engine, memory[X],
                                           memory[WEIGHT], memory[BIAS], memory[OUT], attributes));
    for (int i = 0; i < SCRATCH; i++)
        dnnl.memory_desc_destroy(memory[i]);
    return status;
}
#endif

/* Strict arithmetic is asked for, since a variable in the environment could loosen the default. */
dnnl_status_t matmul_describe(struct matmul *matmul, const struct matmul_shape *shape) {
    const struct matrix matrices[] = {
        [X] = {{shape->tokens, shape->depth}, {shape->x_stride, 1}, shape->type},
        [WEIGHT] = {{shape->depth, shape->columns}, {1, shape->weight_stride}, shape->type},
        [BIAS] = {{1, shape->columns}, {shape->columns, 1}, shape->bias_type},
        [OUT] = {{shape->tokens, shape->columns}, {shape->out_stride, 1}, shape->type}};
    const int threads = use_one_thread();
    dnnl_primitive_attr_t attributes = NULL;
    matmul->shape = *shape;
    dnnl_status_t status = dnnl.engine_create(&matmul->engine, dnnl_cpu, 0);
    THEN(dnnl.primitive_attr_create(&attributes));
    THEN(dnnl.primitive_attr_set_fpmath_mode(attributes, dnnl_fpmath_mode_strict));
    THEN(dnnl.primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user));
    THEN(describe(matmul, matrices, attributes));
    THEN(dnnl.primitive_desc_query(matmul->description, dnnl_query_impl_info_str, 0,
                                   &matmul->kernel));
    if (status == dnnl_success)
        matmul->scratch_bytes = dnnl.memory_desc_get_size(
            dnnl.primitive_desc_query_md(matmul->description, dnnl_query_scratchpad_md, 0));
    dnnl.primitive_attr_destroy(attributes);
    dnnl.set_num_threads(threads);
    return status;
}

dnnl_status_t matmul_compile(struct matmul *matmul) {
    const int threads = use_one_thread();
    const dnnl_status_t status = dnnl.primitive_create(&matmul->primitive, matmul->description);
    dnnl.set_num_threads(threads);
    return status;
}

dnnl_status_t matmul_run(const struct matmul *matmul, char *const addresses[OPERANDS]) {
    static const int roles[OPERANDS] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST,
                                        DNNL_ARG_SCRATCHPAD};
    const int threads = use_one_thread();
    dnnl_exec_arg_t args[OPERANDS] = {{0}};
    int count = 0;
    dnnl_stream_t stream = NULL;
    dnnl_status_t status = dnnl.stream_create(&stream, matmul->engine, dnnl_stream_default_flags);
    for (int i = 0; i < OPERANDS; i++) {
        if (!addresses[i] || (i == SCRATCH && !matmul->scratch_bytes))
            continue;
        dnnl_exec_arg_t *arg = &args[count++];
        arg->arg = roles[i];
        THEN(dnnl.memory_create(
            &arg->memory,
            dnnl.primitive_desc_query_md(matmul->description, dnnl_query_exec_arg_md, roles[i]),
            matmul->engine, addresses[i]));
    }
    THEN(dnnl.primitive_execute(matmul->primitive, stream, count, args));
    THEN(dnnl.stream_wait(stream));
    while (count)
        dnnl.memory_destroy(args[--count].memory);
    dnnl.stream_destroy(stream);
    dnnl.set_num_threads(threads);
    return status;
}

void matmul_destroy(struct matmul *matmul) {
    if (!matmul->engine)
        return;
    dnnl.primitive_destroy(matmul->primitive);
    dnnl.primitive_desc_destroy(matmul->description);
    dnnl.engine_destroy(matmul->engine);
}
