/* copy. Each op's `apply` maps its inputs' packs, from index 1 on, to the output's. */
#if FAMILY == MOVE
DEVICE uint4 apply(const struct pointwise_args *common, const uint4 *packs) {
    return repeats(1) ? pack_of(unpack(packs[1], 1), 0) : packs[1];
}
#elif FAMILY == CAST
DEVICE uint4 apply(const struct pointwise_args *common, const uint4 *packs) {
    return output_of(common, values_of(common, packs, 1));
}
#endif
