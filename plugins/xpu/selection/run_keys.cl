/* The keys of a run of eight elements, which is loaded as vectors if ALIGNED is set. */
DEVICE uint runs_of(const struct sort_args *all) {
    return ((uint)all->length + ITEM_ENTRIES - 1) / ITEM_ENTRIES;
}

/* The places past the row's end repeat its last element. */
DEVICE void load_keys(uint *keys, global char *const *row, const struct sort_args *all,
                      uint first) {
#if ALIGNED
    uint words[ITEM_ENTRIES * WIDTH / 4];
    UNROLL for (int i = 0; i < WIDTH / 2; i++) {
        const uint4 got = ((global const uint4 *)(row[X] + (ulong)first * WIDTH))[i];
        uint *into = words + 4 * i;
        into[0] = got.x, into[1] = got.y, into[2] = got.z, into[3] = got.w;
    }
    UNROLL for (int i = 0; i < ITEM_ENTRIES; i++) keys[i] =
        WIDTH == 4 ? words[i * WIDTH / 4] : words[i * WIDTH / 4] >> i % 2 * 16 & 0xffff;
#else
    UNROLL for (int i = 0; i < ITEM_ENTRIES; i++) keys[i] =
        element_at(row, all, min(first + i, (uint)all->length - 1));
#endif
    UNROLL for (int i = 0; i < ITEM_ENTRIES; i++) keys[i] = key_of(keys[i], &all->order);
}
