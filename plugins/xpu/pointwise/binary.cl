/* add and mul, which share their kernels. */
enum { ADD = 8 }; /* as opdock_pointwise_op */

DEVICE uint4 apply(const struct pointwise_args *common, const uint4 *packs) {
    const values a = values_of(common, packs, 1);
    const values b = values_of(common, packs, 2);
    return output_of(common, common->relation == ADD ? a + b : a * b);
}
