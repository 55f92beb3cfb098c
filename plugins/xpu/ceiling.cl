/* The plain copy and read of `count` vectors that kernels are measured against. */
KERNEL ceiling(global uint4 *data, ulong count) {
#if READS == 1
    const ulong at = get_global_id(0);
    if (at < count)
        data[count + at] = data[at];
#else
    const ulong first = get_group_id(0) * GROUP * READS + get_local_id(0);
    uint4 sum = 0;
    UNROLL for (int i = 0; i < READS; i++) sum += data[min(first + i * GROUP, count - 1)];
    if (sum.x + sum.y + sum.z + sum.w == 0x9e3779b9) /* almost never true; keeps the loads */
        *data = sum;
#endif
}
