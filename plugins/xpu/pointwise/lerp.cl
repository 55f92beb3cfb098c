/* lerp. Both branches of the contract are base + factor * (end - start), with the base and the
 * factor selected by the weight. */
#if FAMILY == LERP
DEVICE uint4 apply(const struct pointwise_args *common, const uint4 *packs) {
    const values start = values_of(common, packs, 1);
    const values end = values_of(common, packs, 2);
    const values weight = values_of(common, packs, 3);
    const values half_way = 0.5f;
    return output_of(common, fma(fabs(weight) < half_way ? weight : -(1 - weight), end - start,
                                 fabs(weight) < half_way ? start : end));
}
#endif
