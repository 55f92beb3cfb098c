/* Packs one of a weight's factors, an element to a work-item. The host zeroes their padding. */
KERNEL pack_factors(global char *packed, global const char *from, const struct transfer_args all) {
    const struct item item = item_of(&all);
    if (!item.exists)
        return;
    const struct factors *to = &all.weight.factors[all.factor];
    const int size = size_of(to->type);
    STORE_ELEMENT(global,
                  packed + all.packed_start + to->start + item.row / BAND * to->band +
                      item.index * to->step + item.row % BAND * size,
                  size,
                  LOAD_ELEMENT(global, from + item.row_start + item.index * all.tensor.step, size));
}
