/* unpack. A work-item takes a run. */
KERNEL unpack(global const char *packed, global char *out, const struct transfer_args all) {
    const struct item item = item_of(&all);
    if (!item.exists)
        return;
    const long k = item.index * RUN;
    store_run(out + item.row_start, all.tensor, k, all.length,
              read_run(&all.weight, packed + all.packed_start, item.row, k, all.length));
}
