/* The levels of a long row, for topk. Level 0 has the elements' keys, and each level above has the
 * best key of each run of eight below it. Those lie in scratch, padded to whole runs.
 *
 * The elements are loaded as vectors if ALIGNED is set. */
struct level {
    global uint *keys; /* NULL for level 0 */
    uint length;
};

DEVICE uint runs_in(struct level level) {
    return (level.length + ITEM_ENTRIES - 1) / ITEM_ENTRIES;
}

DEVICE struct level level_at(global uint *scratch, const struct sort_args *all, uint number) {
    struct level level = {0, all->length};
    for (uint i = 0; i < number; i++) {
        level = (struct level){scratch, runs_in(level)};
        scratch += runs_in(level) * ITEM_ENTRIES;
    }
    return level;
}

DEVICE void load_words(uint *words, global const void *from, int count) {
    UNROLL for (int i = 0; i < count / 4; i++) {
        const uint4 got = ((global const uint4 *)from)[i];
        uint *into = words + 4 * i;
        into[0] = got.x, into[1] = got.y, into[2] = got.z, into[3] = got.w;
    }
}

DEVICE void load_elements(uint *keys, global char *const *row, const struct sort_args *all,
                          uint first) {
#if ALIGNED
    uint words[ITEM_ENTRIES * WIDTH / 4];
    load_words(words, row[X] + (ulong)first * WIDTH, ITEM_ENTRIES * WIDTH / 4);
    UNROLL for (int i = 0; i < ITEM_ENTRIES; i++) keys[i] =
        WIDTH == 4 ? words[i * WIDTH / 4] : words[i * WIDTH / 4] >> i % 2 * 16 & 0xffff;
#else
    UNROLL for (int i = 0; i < ITEM_ENTRIES; i++) keys[i] =
        element_at(row, all, min(first + i, (uint)all->length - 1));
#endif
    UNROLL for (int i = 0; i < ITEM_ENTRIES; i++) keys[i] = key_of(keys[i], &all->order);
}

/* The keys of `count` runs, which start at `firsts`. The places past the level's end repeat its
 * last key. */
DEVICE void load_runs(uint *keys, global char *const *row, const struct sort_args *all,
                      struct level level, const uint *firsts, int count) {
    if (level.keys) {
        UNROLL for (int i = 0; i < count; i++)
            load_words(keys + i * ITEM_ENTRIES, level.keys + firsts[i], ITEM_ENTRIES);
    } else {
        UNROLL for (int i = 0; i < count; i++)
            load_elements(keys + i * ITEM_ENTRIES, row, all, firsts[i]);
    }
}
