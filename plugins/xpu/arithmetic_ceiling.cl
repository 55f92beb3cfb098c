/* The bare loop of multiply-adds that products are measured against. A work-item has CHAINS
 * independent vectors of 64 bytes, which is enough for a GPU's pipelines and for a CPU's. */
#if WIDE
#define NUMBER double
typedef double8 chain;
#define LANES (chain)(0, 1, 2, 3, 4, 5, 6, 7)
#else
#define NUMBER float
typedef float16 chain;
#define LANES (chain)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
#endif

KERNEL arithmetic_ceiling(global chain *never_written, ulong rounds) {
    const NUMBER factor = 1.0f / (get_local_id(0) + 2);
    chain chains[CHAINS];
    UNROLL for (int i = 0; i < CHAINS; i++) chains[i] = LANES + (NUMBER)(16 * i);
    for (ulong round = 0; round < rounds; round++)
        UNROLL for (int i = 0; i < CHAINS; i++) chains[i] =
            fma(chains[i], (chain)factor, (chain)factor);
    UNROLL for (int i = 1; i < CHAINS; i++) chains[0] += chains[i];
    if (any(chains[0] < 0)) /* never true; keeps the loop */
        *never_written = chains[0];
}
