/* Times opdock_call on 8 elements beside a direct call, through a function pointer, of the row
 * kernel that it ends in. The kernels are the cpu plugin's own objects, linked in. */
#include "pointwise/kernels.h"
#include "support.h"

#include <string.h>

enum { CALLS = 20000, SAMPLES = 101 };

struct timed_case {
    const char *case_text;
    opdock_pointwise_op op;
};

static kernel_chooser *chooser_for(const char *impl, bool lerp) {
#ifdef __x86_64__
    if (strcmp(impl, "cpu/avx512") == 0)
        return lerp ? lerp_avx512 : compare_avx512;
    if (strcmp(impl, "cpu/avx2") == 0)
        return lerp ? lerp_avx2 : compare_avx2;
#endif
    (void)impl;
    return lerp ? lerp_portable : compare_portable;
}

static void time_case(opdock_context *context, opdock_device *device, struct timed_case timed) {
    opdock_case *parsed = make_case(context, device, timed.case_text);
    opdock_plan routed = {.size = sizeof routed};
    require(opdock_query(device, parsed->op, parsed->args, parsed->count, NULL, &routed));

    float number = 0.3F;
    opdock_pointwise plan = {.op = timed.op};
    struct row row = {.count = 8};
    for (uint32_t i = 0; i < parsed->count; i++) {
        uint32_t operand = (i + 1) % parsed->count; /* the output comes first */
        bool tensor = parsed->args[i].tag == OPDOCK_TAG_TENSOR;
        plan.stored[operand] = plan.as[operand] = OPDOCK_F32;
        row.at[operand] = tensor ? parsed->tensors[i].data : (char *)&number;
        row.broadcast |= (unsigned)!tensor << operand;
    }
    row_kernel *volatile kernel = chooser_for(routed.impl, timed.op == OPDOCK_LERP)(&plan);

    double kernel_ns[SAMPLES];
    double call_ns[SAMPLES];
    for (int sample = 0; sample < SAMPLES; sample++) {
        double start = opdock_now();
        for (int call = 0; call < CALLS; call++)
            kernel(&row);
        double middle = opdock_now();
        call_repeatedly(device, parsed, NULL, CALLS);
        call_ns[sample] = 1e9 * (opdock_now() - middle) / CALLS;
        kernel_ns[sample] = 1e9 * (middle - start) / CALLS;
    }
    printf("%-28s %-12s call %5.1f ns, kernel %4.1f ns: %4.1fx\n", timed.case_text, routed.impl,
           median(call_ns, SAMPLES), median(kernel_ns, SAMPLES),
           median(call_ns, SAMPLES) / median(kernel_ns, SAMPLES));
    opdock_case_free(parsed);
}

int main(void) {
    static const struct timed_case cases[] = {{"lt f32[8] f32[8]", OPDOCK_LT},
                                              {"lt f32[8] 0.3", OPDOCK_LT},
                                              {"lerp f32[8] f32[8] f32[8]", OPDOCK_LERP},
                                              {"lerp f32[8] f32[8] 0.3", OPDOCK_LERP}};
    opdock_context *context = NULL;
    opdock_device *device = NULL;
    require(opdock_open(NULL, &context));
    require(opdock_device_open(context, "cpu", &device));
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        time_case(context, device, cases[i]);
    opdock_close(context);
    return 0;
}
