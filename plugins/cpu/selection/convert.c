/* Between elements and words. These are plain loops, which the compiler vectorises once for each
 * width; a strided row is first gathered, a piece at a time. */
#include "lanes.h"

enum { PIECE = 256 };
enum form { KEYS, VALUES, ENTRIES };

INLINE word element_at(const char *from, int64_t i, const int width) {
    return (word)read_bits(from + i * width, width);
}

/* Values put the negative NaNs after the positive ones, by turning the whole range round. */
INLINE word turn_of(const struct source *source) {
    return (word)(source->sign ? source->sign - 1 - source->most : 0);
}

INLINE bool load_adjacent(word *to, const char *from, int64_t count, const struct source *source,
                          struct packing packing, word position, const enum form form,
                          const int width) {
    const word ones = (word)source->ones;
    const word sign = (word)source->sign;
    const word most = (word)source->most;
    const word flip = (word)source->flip;
    const word turn = turn_of(source);
    word shared = 0;
#pragma omp simd reduction(| : shared) linear(position)
    for (int64_t i = 0; i < count; i++) {
        const word bits = element_at(from, i, width);
        const word magnitude = bits & ~sign;
        if (form == VALUES) {
            shared |= magnitude > most || (bits == sign && bits != magnitude) ? LAST_WORD : 0;
            to[i] = (((bits == magnitude ? bits + sign : ~bits) - turn) & ones) ^ flip;
        } else {
            const word offset = bits == magnitude ? sign + magnitude : sign - magnitude;
            const word key = (magnitude > most ? ones : offset) ^ flip;
            to[i] = form == KEYS ? key
                                 : (key - (word)packing.base) >> packing.dropped << packing.index_bits | position;
        }
        position++;
    }
    return shared;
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
        shared |= load_adjacent(to + done, from, size, source, packing, (word)(first + done), form, width);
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
                            struct packing packing) {
    load(words, from, first, count, packing, ENTRIES);
}

/* With no sign, this keeps the bits of `ones` and changes nothing else. */
struct undoing {
    word flip, turn, ones, sign;
};

INLINE word undone(word value, struct undoing how) {
    const word offset = ((value ^ how.flip) + how.turn) & how.ones;
    return offset < how.sign ? ~offset : offset - how.sign;
}

INLINE void store_width(char *to, int64_t step, const word *words, int64_t count,
                        struct undoing how, const int width) {
    if (step != width) {
        for (int64_t i = 0; i < count; i++)
            write_bits(to + i * step, width, undone(words[i], how));
        return;
    }
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        write_bits(to + i * width, width, undone(words[i], how));
}

void FOR_WORD(store_values)(char *to, int64_t step, const struct source *like, const void *words,
                            int64_t count) {
    const struct undoing how = {(word)like->flip, turn_of(like), (word)like->ones, (word)like->sign};
    switch (like->width) {
    case 1: store_width(to, step, words, count, how, 1); break;
    case 2: store_width(to, step, words, count, how, 2); break;
    case 4: store_width(to, step, words, count, how, 4); break;
    default: store_width(to, step, words, count, how, sizeof(word));
    }
}

void FOR_WORD(store_positions)(char *to, int64_t step, int width, int index_bits, const void *words,
                               int64_t count) {
    const struct undoing how = {.ones = ((word)1 << index_bits) - 1};
    if (width == 4)
        store_width(to, step, words, count, how, 4);
    else
        store_width(to, step, words, count, how, 8);
}
