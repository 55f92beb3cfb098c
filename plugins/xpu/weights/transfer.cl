/* Finds a work-item's place in a transfer between a tensor and a packed weight. */
struct item {
    bool exists;    /* false in the last group's spare work-items */
    long index;     /* within its row */
    long row;       /* over all the matrices */
    long row_start; /* in the tensor's buffer, in bytes */
};

DEVICE struct item item_of(const struct transfer_args *all) {
    const ulong index = all->first * GROUP + get_global_id(0);
    const long row = index / all->row_items;
    const long matrix = (ulong)row / all->rows;
    const struct item item = {matrix < all->matrices, index - row * all->row_items, row,
                              all->tensor.start + matrix * all->matrix_stride +
                                  (row - matrix * all->rows) * all->row_stride};
    return item;
}
