/* Converts between elements and words. A strided row is first gathered, a piece at a time. The
 * stores are plain loops, which the compiler vectorises for each width. */
#include "lanes.h"

enum { PIECE = 256 };
enum form { KEYS, VALUES, ENTRIES };

/* Values put the negative NaNs after the positive ones, by rotating the whole range by this
 * much. */
INLINE word rotation_of(const struct source *source) {
    return (word)(source->sign ? source->sign - 1 - source->max_magnitude : 0);
}

/* Running extremes, which show whether any value was a NaN, a -0 or a true bool. */
struct extremes {
    lanes max_magnitude, min_from_sign;
};

INLINE lanes words_of(lanes bits, const struct source *source, const enum form form,
                      struct extremes *seen) {
    const lanes sign = lanes_splat((word)source->sign);
    const lanes ones = lanes_splat((word)source->ones);
    const lanes magnitude = bits & ~sign;
    if (form == VALUES) {
        seen->max_magnitude = lanes_max(seen->max_magnitude, magnitude);
        seen->min_from_sign = lanes_min(seen->min_from_sign, bits ^ sign);
        const lanes offset = lanes_where_below(magnitude, bits, ~bits, bits + sign);
        return ((offset - rotation_of(source)) & ones) ^ (word)source->flip;
    }
    const lanes offset = lanes_where_below(magnitude, bits, sign - magnitude, sign + magnitude);
    return lanes_where_below(lanes_splat((word)source->max_magnitude), magnitude, ones, offset) ^
           (word)source->flip;
}

INLINE lanes packed(lanes keys, struct packing packing, int64_t first, const enum form form) {
    if (form != ENTRIES)
        return keys;
    return (keys - (word)packing.base) >> packing.dropped << packing.index_bits | lanes_from(first);
}

/* The source is passed by value, so that no store can alias it. */
INLINE bool load_contiguous(word *to, const char *from, int64_t count, struct source source,
                            struct packing packing, int64_t first, const enum form form,
                            const int width) {
    struct extremes seen = {lanes_splat(0), lanes_splat(WORD_MAX)};
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        const lanes words =
            words_of(lanes_widen(from + i * width, width, LANES), &source, form, &seen);
        lanes_store(to + i, packed(words, packing, first + i, form));
    }
    if (i < count) {
        const lanes words =
            words_of(lanes_widen(from + i * width, width, count - i), &source, form, &seen);
        lanes_store_part(to + i, packed(words, packing, first + i, form), count - i);
    }
    return form == VALUES &&
           (lanes_below(lanes_splat((word)source.max_magnitude), seen.max_magnitude) ||
            (source.sign && lanes_below(seen.min_from_sign, lanes_splat(1))));
}

INLINE bool load_width(word *to, const struct source *source, int64_t first, int64_t count,
                       struct packing packing, const enum form form, const int width) {
    const int64_t piece = source->step == width ? count : PIECE;
    word gathered[PIECE];
    bool shared = false;
    for (int64_t done = 0; done < count; done += piece) {
        const int64_t size = count - done < piece ? count - done : piece;
        const char *from = source->at + (first + done) * source->step;
        if (source->step != width) {
            for (int64_t i = 0; i < size; i++)
                memcpy((char *)gathered + i * width, from + i * source->step, (size_t)width);
            from = (const char *)gathered;
        }
        shared |=
            load_contiguous(to + done, from, size, *source, packing, first + done, form, width);
    }
    return shared;
}

INLINE bool load(word *to, const struct source *source, int64_t first, int64_t count,
                 struct packing packing, const enum form form) {
    switch (source->width) {
    case 1: return load_width(to, source, first, count, packing, form, 1);
    case 2: return load_width(to, source, first, count, packing, form, 2);
    case 4: return load_width(to, source, first, count, packing, form, 4);
    default: return load_width(to, source, first, count, packing, form, sizeof(word));
    }
}

void FOR_WORD(load_keys)(void *words, const struct source *from, int64_t first, int64_t count) {
    load(words, from, first, count, (struct packing){0}, KEYS);
}

bool FOR_WORD(load_values)(void *words, const struct source *from, int64_t first, int64_t count) {
    return load(words, from, first, count, (struct packing){0}, VALUES);
}

void FOR_WORD(load_entries)(void *words, const struct source *from, int64_t first, int64_t count,
                            const struct packing *packing) {
    load(words, from, first, count, *packing, ENTRIES);
}

/* How to turn a word back into an element. With only `ones` set, that just masks the word. */
struct decoding {
    word flip, rotation, ones, sign;
};

INLINE word decode(word value, struct decoding how) {
    const word offset = ((value ^ how.flip) + how.rotation) & how.ones;
    return offset < how.sign ? ~offset : offset - how.sign;
}

INLINE void store_width(char *to, int64_t step, const word *words, int64_t count,
                        struct decoding how, const int width) {
    if (step != width) {
        for (int64_t i = 0; i < count; i++)
            write_bits(to + i * step, width, decode(words[i], how));
        return;
    }
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        write_bits(to + i * width, width, decode(words[i], how));
}

void FOR_WORD(store_values)(char *to, int64_t step, const struct source *like, const void *words,
                            int64_t count) {
    const struct decoding how = {(word)like->flip, rotation_of(like), (word)like->ones,
                                 (word)like->sign};
    switch (like->width) {
    case 1: store_width(to, step, words, count, how, 1); break;
    case 2: store_width(to, step, words, count, how, 2); break;
    case 4: store_width(to, step, words, count, how, 4); break;
    default: store_width(to, step, words, count, how, sizeof(word));
    }
}

void FOR_WORD(store_positions)(char *to, int64_t step, int width, int index_bits, const void *words,
                               int64_t count) {
    const struct decoding how = {.ones = ((word)1 << index_bits) - 1};
    if (width == 4)
        store_width(to, step, words, count, how, 4);
    else
        store_width(to, step, words, count, how, 8);
}
