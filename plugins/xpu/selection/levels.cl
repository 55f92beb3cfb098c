/* The levels of a long row, for topk. Level 0 has the elements' keys, and each level above has the
 * best key of each run of eight below it. Those lie in scratch, as wide as an element and
 * padded to whole runs.
 *
 * The elements are loaded as vectors if ALIGNED is set. */
#if WIDTH == 1
#define STORED uchar
#elif WIDTH == 2
#define STORED ushort
#else
#define STORED uint
#endif

struct level {
    global STORED *keys; /* NULL for level 0 */
    uint length;
};

DEVICE uint runs_in(struct level level) {
    return (level.length + ITEM_ENTRIES - 1) / ITEM_ENTRIES;
}

DEVICE struct level level_at(global uint *scratch, const struct sort_args *all, uint number) {
    struct level level = {0, all->length};
    global STORED *next = (global STORED *)scratch;
    for (uint i = 0; i < number; i++) {
        level = (struct level){next, runs_in(level)};
        next += runs_in(level) * ITEM_ENTRIES;
    }
    return level;
}

/* A run that is aligned to its size, or to 16 bytes. */
DEVICE void load_run(uint *keys, global const STORED *from) {
    uint words[4 * ((WIDTH + 1) / 2)];
#if WIDTH == 1
    const uint2 got = *(global const uint2 *)from;
    words[0] = got.x, words[1] = got.y;
#else
    UNROLL for (int i = 0; i < WIDTH / 2; i++) {
        const uint4 got = ((global const uint4 *)from)[i];
        uint *into = words + 4 * i;
        into[0] = got.x, into[1] = got.y, into[2] = got.z, into[3] = got.w;
    }
#endif
    UNROLL for (int i = 0; i < ITEM_ENTRIES; i++) keys[i] =
        (STORED)(words[i * WIDTH / 4] >> i * WIDTH % 4 * 8);
}

DEVICE void load_elements(uint *keys, global char *const *row, const struct sort_args *all,
                          uint first) {
#if ALIGNED
    load_run(keys, (global const STORED *)row[X] + first);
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
            load_run(keys + i * ITEM_ENTRIES, level.keys + firsts[i]);
    } else {
        UNROLL for (int i = 0; i < count; i++)
            load_elements(keys + i * ITEM_ENTRIES, row, all, firsts[i]);
    }
}
