/* Times opdock_call on 8 elements beside a direct call, through a function pointer, of the row
 * kernel that it ends in. The kernels are the cpu plugin's own objects, linked in. */
#include "call_cost.h"
#include "pointwise/kernels.h"

#include <string.h>

enum { CALLS = 20000 };

struct subject {
    const char *spelled;
    opdock_pointwise_op op;
};

static row_chooser *chooser_for(const char *impl, bool lerp) {
#ifdef __x86_64__
    if (strcmp(impl, "cpu/avx512") == 0)
        return lerp ? lerp_avx512 : compare_avx512;
    if (strcmp(impl, "cpu/avx2") == 0)
        return lerp ? lerp_avx2 : compare_avx2;
#endif
    (void)impl;
    return lerp ? lerp_portable : compare_portable;
}

static void time_subject(opdock_context *context, opdock_device *device, struct subject subject) {
    opdock_case *parsed = make_case(context, device, subject.spelled);
    opdock_plan routed = {.size = sizeof routed};
    require(opdock_query(device, parsed->op, parsed->args, parsed->count, NULL, &routed));

    float number = 0.3F;
    opdock_pointwise plan = {.op = subject.op};
    struct row row = {.count = 8};
    for (uint32_t i = 0; i < parsed->count; i++) {
        uint32_t operand = (i + 1) % parsed->count; /* the output comes first */
        bool tensor = parsed->args[i].tag == OPDOCK_TAG_TENSOR;
        plan.stored[operand] = plan.as[operand] = OPDOCK_F32;
        row.at[operand] = tensor ? parsed->tensors[i].data : (char *)&number;
        row.repeats |= (unsigned)!tensor << operand;
    }
    row_kernel *volatile kernel = chooser_for(routed.impl, subject.op == OPDOCK_LERP)(&plan);

    double direct[SAMPLES];
    double whole[SAMPLES];
    for (int sample = 0; sample < SAMPLES; sample++) {
        double start = nanoseconds();
        for (int call = 0; call < CALLS; call++)
            kernel(&row);
        double middle = nanoseconds();
        for (int call = 0; call < CALLS; call++)
            require(opdock_call(device, parsed->op, parsed->args, parsed->count, NULL));
        whole[sample] = (nanoseconds() - middle) / CALLS;
        direct[sample] = (middle - start) / CALLS;
    }
    printf("%-28s %-12s call %5.1f ns, kernel %4.1f ns: %4.1fx\n", subject.spelled, routed.impl,
           median_of(whole), median_of(direct), median_of(whole) / median_of(direct));
    opdock_case_free(parsed);
}

int main(void) {
    static const struct subject subjects[] = {{"lt f32[8] f32[8]", OPDOCK_LT},
                                              {"lt f32[8] 0.3", OPDOCK_LT},
                                              {"lerp f32[8] f32[8] f32[8]", OPDOCK_LERP},
                                              {"lerp f32[8] f32[8] 0.3", OPDOCK_LERP}};
    opdock_context *context = NULL;
    opdock_device *device = NULL;
    require(opdock_open(NULL, &context));
    require(opdock_device_open(context, "cpu", &device));
    for (size_t i = 0; i < sizeof subjects / sizeof *subjects; i++)
        time_subject(context, device, subjects[i]);
    opdock_close(context);
    return 0;
}
