/* activate. The argument `relation` holds the activation, and a second input is `times`. */
DEVICE uint4 apply(const struct pointwise_args *common, const uint4 *packs) {
    values result = activated(values_of(common, packs, 1), common->relation);
#if OPERANDS > 2
    result *= values_of(common, packs, 2);
#endif
    return output_of(common, result);
}
