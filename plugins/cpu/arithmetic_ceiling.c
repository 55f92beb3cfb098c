/* The driver's arithmetic ceiling: every thread repeats the fastest products for the type. Where
 * the processor has none for it, those of f32 stand in, as they do in the kernels. */
#include "linear/kernels.h"

struct products {
    products_loop *repeat;
    enum product_kind kind;
    const struct tile_kernels *tiles; /* used instead, if not NULL */
    int64_t operations;               /* of each task */
};

static void run_task(void *argument, int64_t task) {
    const struct products *products = argument;
    (void)task;
    if (products->tiles)
        products->tiles->repeat(products->kind == VNNI_PRODUCTS, products->operations);
    else
        products->repeat(products->kind, products->operations);
}

static struct products choose(uint32_t features, opdock_type type) {
    struct products products = {.repeat = repeat_products_portable,
                                .kind = type == OPDOCK_F64 ? F64_PRODUCTS : F32_PRODUCTS};
    (void)features;
#ifdef __x86_64__
    if (!(features & OPDOCK_CPU_AVX2))
        return products;
    const bool wide = features & OPDOCK_CPU_AVX512;
    products.repeat = wide ? repeat_products_avx512 : repeat_products_avx2;
    if (type == OPDOCK_BF16 && (features & OPDOCK_CPU_AVX512_BF16))
        products.kind = BF16_PRODUCTS;
    if (type == OPDOCK_I8)
        products.kind = features & (wide ? OPDOCK_CPU_AVX512_VNNI : OPDOCK_CPU_AVX_VNNI)
                            ? VNNI_PRODUCTS
                            : BYTE_PRODUCTS;
    if ((products.kind == BF16_PRODUCTS || products.kind == VNNI_PRODUCTS) && wide &&
        (features & linear_amx.features) == linear_amx.features && linear_amx.permitted())
        products.tiles = &linear_amx;
#endif
    return products;
}

opdock_status arithmetic_ceiling(const opdock_job *job, opdock_type type, uint64_t operations) {
    if (!opdock_is_float(type) && type != OPDOCK_I8)
        return job->host->fail(OPDOCK_ERROR_UNSUPPORTED,
                               "the cpu has an arithmetic ceiling only for floats and i8");
    struct products products = choose(opdock_cpu_of(job)->features, type);
    const int64_t tasks = tasks_for(job, (int64_t)(operations / 16));
    products.operations = (int64_t)(operations / (uint64_t)tasks & INT64_MAX);
    parallel_for(job, tasks, run_task, &products);
    return OPDOCK_OK;
}
