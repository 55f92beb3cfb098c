/* A host that brings its own OpenCL context, queue and buffers. */
#include "support/support.h"

#include <opdock/opencl.h>

#include <sys/wait.h>
#include <unistd.h>

enum { MOST_BUFFERS = 8 };

static struct {
    cl_context context;
    cl_command_queue queue;
    cl_mem buffers[MOST_BUFFERS];
    int buffer_count;
    opdock_options options;
} own;

/* A queue of opdock's tells which device that is. */
static void start_host(cl_command_queue_properties properties) {
    void *theirs = NULL;
    cl_device_id id = NULL;
    open_device("", device_name);
    assert_ok(opdock_stream_create(device, &theirs));
    clGetCommandQueueInfo(theirs, CL_QUEUE_DEVICE, sizeof(cl_device_id), &id, NULL);
    assert_ok(opdock_stream_destroy(device, theirs));
    own.context = clCreateContext(NULL, 1, &id, NULL, NULL, NULL);
    own.queue = clCreateCommandQueue(own.context, id, properties, NULL);
    ck_assert(own.queue);
    own.options = (opdock_options){.size = sizeof own.options, .stream = own.queue};
}

static void end_host(void) {
    clFinish(own.queue);
    while (own.buffer_count)
        clReleaseMemObject(own.buffers[--own.buffer_count]);
    clReleaseCommandQueue(own.queue);
    clReleaseContext(own.context);
}

static cl_mem kept_buffer(cl_mem buffer) {
    ck_assert(buffer && own.buffer_count < MOST_BUFFERS);
    return own.buffers[own.buffer_count++] = buffer;
}

static cl_mem buffer_with(cl_mem_flags flags, size_t bytes, void *host) {
    return kept_buffer(clCreateBuffer(own.context, flags, bytes, host, NULL));
}

static cl_mem part_of(cl_mem whole, size_t origin, size_t bytes) {
    return kept_buffer(clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION,
                                         &(cl_buffer_region){origin, bytes}, NULL));
}

/* Calls the case with other buffers for its first two tensors. */
static opdock_status call_on(const opdock_case *made, cl_mem input, cl_mem output) {
    opdock_value args[OPDOCK_MAX_PARAMS];
    opdock_tensor tensors[2];
    for (uint32_t i = 0, found = 0; i < made->count; i++) {
        args[i] = made->args[i];
        if (args[i].tag != OPDOCK_TAG_TENSOR)
            continue;
        tensors[found] = made->tensors[i];
        tensors[found].data = found ? output : input;
        args[i].as.tensor = &tensors[found++];
    }
    return opdock_call(device, made->op, args, made->count, &own.options);
}

static const cl_command_queue_properties orders[] = {0, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE};

/* The sort takes several kernels and scratch, which the second time is the host's too. */
START_TEST(calls_run_in_the_hosts_context_in_order) {
    enum { LENGTH = 50000 };
    start_host(orders[_i]);
    int32_t *numbers = keep(calloc(LENGTH, sizeof *numbers));
    const size_t bytes = LENGTH * sizeof *numbers;
    for (int32_t i = 0; i < LENGTH; i++)
        numbers[i] = i * 7 % LENGTH;
    const opdock_case *sort = make_case("sort i32[50000]");
    const opdock_case *reverse = make_case("copy i32[50000]:-1");
    cl_mem x = buffer_with(CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, bytes, numbers);
    for (int round = 0; round < 2; round++) {
        cl_mem sorted = buffer_with(CL_MEM_READ_WRITE, bytes, NULL);
        cl_mem reversed = buffer_with(CL_MEM_WRITE_ONLY, bytes, NULL);
        assert_ok(call_on(sort, x, sorted));
        assert_ok(call_on(reverse, sorted, reversed));
        clEnqueueReadBuffer(own.queue, reversed, CL_TRUE, 0, bytes, numbers, 0, NULL, NULL);
        for (int32_t i = 0; i < LENGTH; i++)
            if (numbers[i] != LENGTH - 1 - i)
                ck_abort_msg("element %d is %d", i, numbers[i]);
        own.options.workspace_bytes = 4 * bytes;
        own.options.workspace = buffer_with(CL_MEM_READ_WRITE, 4 * bytes, NULL);
    }
    end_host();
}

/* pack checks its values in scratch, fills the buffer and launches several kernels. */
START_TEST(a_weight_is_packed_and_used_in_the_hosts_context) {
    enum { ROWS = 3, DEPTH = 32, START = 64 };
    uint8_t values[ROWS * DEPTH];
    float got[ROWS * DEPTH];
    opdock_ops ops;
    start_host(orders[_i]);
    assert_ok(opdock_ops_find(opdock_get_api(OPDOCK_ABI), context, &ops));
    for (int i = 0; i < ROWS * DEPTH; i++)
        values[i] = (uint8_t)(i % 13);
    const opdock_case *made = make_case("pack u8[3,32] f32[3,1] bits=4");
    opdock_tensor weight = made->tensors[OPDOCK_PACK_WEIGHT];
    opdock_tensor scale = made->tensors[OPDOCK_PACK_SCALE];
    opdock_tensor out = make_case("copy f32[3,32]")->tensors[0];
    weight.data = buffer_with(CL_MEM_COPY_HOST_PTR, sizeof values, values);
    scale.data = buffer_with(CL_MEM_COPY_HOST_PTR, ROWS * sizeof(float), (float[]){1, 2, 3});
    out.data = buffer_with(CL_MEM_WRITE_ONLY, sizeof got, NULL);
    opdock_pack_options how = OPDOCK_PACK_DEFAULTS;
    how.scale = &scale;
    how.bits = opdock_int_value(4);
    opdock_plan plan = {.size = sizeof plan};
    assert_ok(opdock_pack_query(&ops, device, &weight, &how, &own.options, &plan));
    opdock_packed packed = plan.packed;
    packed.data = buffer_with(CL_MEM_READ_WRITE, START + (size_t)packed.bytes, NULL);
    packed.byte_offset = START;
    assert_ok(opdock_pack(&ops, device, &weight, &how, &packed, &own.options));
    assert_ok(opdock_unpack(&ops, device, &packed, &out, &own.options));
    assert_ok(opdock_transfer(device, OPDOCK_TO_HOST, out.data, 0, got, sizeof got, own.queue));
    for (int i = 0; i < ROWS * DEPTH; i++) {
        const int right = values[i] * (i / DEPTH + 1);
        ck_assert_float_eq(got[i], (float)right);
    }

    assert_fails(opdock_unpack(&ops, device, &packed, make_case("copy f32[3,32]")->tensors, NULL),
                 OPDOCK_ERROR_VALUE, "another OpenCL context");
    packed.byte_offset += START;
    assert_fails(opdock_unpack(&ops, device, &packed, &out, &own.options), OPDOCK_ERROR_VALUE,
                 "and so leaves");
    end_host();
}

START_TEST(buffers_that_do_not_fit_the_call_are_refused) {
    enum { BYTES = 8192 };
    start_host(0);
    const opdock_case *made = make_case("copy u8[8192]");
    cl_mem whole = buffer_with(CL_MEM_READ_WRITE, (size_t)2 * BYTES, NULL);
    cl_mem low = part_of(whole, 0, BYTES);
    assert_ok(call_on(made, low, part_of(whole, BYTES, BYTES)));
    assert_fails(call_on(made, low, part_of(whole, BYTES / 2, BYTES)), OPDOCK_ERROR_VALUE,
                 "out overlaps src");
    assert_fails(call_on(made, low, buffer_with(CL_MEM_READ_WRITE, BYTES - 1, NULL)),
                 OPDOCK_ERROR_VALUE, "out spans bytes 0 to 8191 from the offset 0, and so leaves");
    assert_fails(call_on(made, low, buffer_with(CL_MEM_READ_ONLY, BYTES, NULL)), OPDOCK_ERROR_VALUE,
                 "read-only");
    assert_fails(call_on(made, low, made->tensors[OPDOCK_COPY_OUT].data), OPDOCK_ERROR_VALUE,
                 "another OpenCL context");
    opdock_case *backwards = make_case("copy u8[8192]:-1");
    backwards->tensors[OPDOCK_COPY_SRC].byte_offset--;
    assert_fails(call_case(backwards, NULL), OPDOCK_ERROR_VALUE, "src spans bytes -8191 to 0");
    assert_fails(
        opdock_transfer(device, OPDOCK_TO_HOST, low, 1, format("%*s", BYTES, ""), BYTES, own.queue),
        OPDOCK_ERROR_VALUE, "in a buffer of 8192");
    end_host();
}

START_TEST(a_buffer_over_unaligned_host_memory_works) {
    enum { BYTES = 1000 };
    start_host(0);
    char *memory = keep(aligned_alloc(4096, 8192));
    char got[BYTES];
    for (int i = 0; i < 8192; i++)
        memory[i] = (char)(i * 3);
    const opdock_case *made = make_case("copy u8[1000]");
    cl_mem source = buffer_with(CL_MEM_USE_HOST_PTR, BYTES, memory + 3);
    cl_mem out = buffer_with(CL_MEM_READ_WRITE, BYTES, NULL);
    assert_ok(call_on(made, source, out));
    assert_ok(opdock_transfer(device, OPDOCK_TO_HOST, out, 0, got, BYTES, own.queue));
    ck_assert(memcmp(got, memory + 3, BYTES) == 0);
    assert_fails(call_on(made, source, buffer_with(CL_MEM_USE_HOST_PTR, BYTES, memory + 512)),
                 OPDOCK_ERROR_VALUE, "overlaps");
    end_host();
}

START_TEST(an_allocation_past_the_limit_names_it) {
    void *memory = NULL;
    open_device("", device_name);
    assert_fails(opdock_allocate(device, (size_t)1 << 50, &memory), OPDOCK_ERROR_MEMORY,
                 "cannot allocate 1125899906842624 bytes: the device's limit for one buffer is ");
    assert_ok(call_case(make_case("copy u8[8]"), NULL));
}

START_TEST(a_forked_child_is_told_that_opencl_cannot_work) {
    int status = 0;
    open_device("", device_name);
    const opdock_case *made = make_case("copy u8[8]");
    if (fork() == 0) {
        const bool told = call_case(made, NULL) == OPDOCK_ERROR_DEVICE &&
                          strstr(opdock_last_error(), "forked child");
        opdock_close(context);
        _exit(!told);
    }
    ck_assert(wait(&status) > 0 && status == 0);
    assert_ok(call_case(made, NULL));
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, calls_run_in_the_hosts_context_in_order, orders);
    ADD_TABLE(tests, a_weight_is_packed_and_used_in_the_hosts_context, orders);
    tcase_add_test(tests, buffers_that_do_not_fit_the_call_are_refused);
    tcase_add_test(tests, a_buffer_over_unaligned_host_memory_works);
    tcase_add_test(tests, an_allocation_past_the_limit_names_it);
    tcase_add_test(tests, a_forked_child_is_told_that_opencl_cannot_work);
}
