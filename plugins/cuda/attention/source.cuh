/* Fills tiles in shared memory without TMA. A thread has the same chunk of every line that it
 * fills. Zeros stand for what does not exist, which is never read. */
#pragma once

#include "elements.cuh"
#include "fragments.cuh"
#include "widen.cuh"

/* Copies 8 bytes, or stores zeros unless they exist. */
DEVICE void copy_half_chunk(bool exists, uint32_t to, const char *from) {
    asm volatile("{\n"
                 ".reg .pred missing;\n"
                 "setp.eq.u32 missing, %2, 0;\n"
                 "cp.async.ca.shared.global.L2::128B [%0], [%1], 8, missing;\n"
                 "}" ::"r"(to),
                 "l"(from), "r"(int{exists})
                 : "memory");
}

/* Lines at any addresses, or NULL. A lane holds the one of its own number, and the 32nd after. */
struct LineStarts {
    const char *own[2];

    /* The whole warp calls this, with the same `half`. */
    DEVICE const char *of(int line, int half) const {
        return reinterpret_cast<const char *>(
            __shfl_sync(~0U, reinterpret_cast<uintptr_t>(half ? own[1] : own[0]), line));
    }
};

/* This thread's chunk of each line. */
struct Source {
    const char *from; /* in the first line, if the lines are evenly spaced */
    int64_t line_step, element_step;
    int lines, count; /* how many lines exist, and how many of the chunk's elements */
    opdock_type type;
    bool aligned;
};

/* Adjacent 16-bit elements that start anywhere, by the aligned words that hold them. */
DEVICE uint4 shifted_chunk(const char *from, int count) {
    const int skew = reinterpret_cast<uintptr_t>(from) & 2;
    const int end = count ? skew + 2 * count : 0;
    uint32_t words[5];
    EACH (i, 5) {
        const char *at = from - skew + 4 * i;
        words[i] = 4 * i + 4 <= end   ? *reinterpret_cast<const uint32_t *>(at)
                   : 4 * i + 2 == end ? *reinterpret_cast<const uint16_t *>(at)
                                      : 0;
    }
    EACH (i, 4)
        words[i] = __funnelshift_r(words[i], words[i + 1], 8 * skew);
    return {words[0], words[1], words[2], words[3]};
}

template <class T> DEVICE uint4 gathered_chunk(const Source &source, const char *from, int count) {
    Elements<float, CHUNK> elements;
    float numbers[CHUNK] = {};
    if (count) {
        elements.load(
            source.type, [&](int i) { return i < count; },
            [&](int i) { return from + i * source.element_step; });
        elements.convert(source.type, [&](int i, float number) { numbers[i] = number; });
    }
    return {pack_pair<T>(numbers[0], numbers[1]), pack_pair<T>(numbers[2], numbers[3]),
            pack_pair<T>(numbers[4], numbers[5]), pack_pair<T>(numbers[6], numbers[7])};
}

/* Where this thread's chunks go, and which lines they are of. */
struct Target {
    char *panel;
    int chunk, first, at_once, lines;
};

/* Fills a tile through registers, from any type and strides. It takes the lines from `starts` if
 * they are `scattered`. It is kept out of the kernels' loops, where it would crowd the cache. */
template <class T>
static __device__ __noinline__ void convert_tile(Target to, Source source, LineStarts starts,
                                                 bool scattered) {
    const auto in_batches = [&](auto batch, auto load, auto convert) {
        constexpr int BATCH = decltype(batch)::value; /* loads that are on their way together */
#pragma unroll 1
        for (int first = to.first; first < to.lines; first += BATCH * to.at_once) {
            decltype(load(nullptr, 0)) held[BATCH];
            EACH (i, BATCH) {
                const int line = first + i * to.at_once;
                const char *from = source.from + line * source.line_step;
                bool exists = line < source.lines;
                if (scattered) {
                    from = starts.of(line, line / 32);
                    exists = from && line < to.lines;
                    from += to.chunk * CHUNK * source.element_step;
                }
                held[i] = load(from, exists ? source.count : 0);
            }
            EACH (i, BATCH) {
                const int line = first + i * to.at_once;
                if (line < to.lines)
                    store_at(to.panel + chunk_offset<0>(line, to.chunk % 8), convert(held[i]));
            }
        }
    };
    const auto as_it_is = [](uint4 chunk) { return chunk; };
    if (source.type == TYPE_OF<T> && source.element_step == 2)
        in_batches(
            std::integral_constant<int, 4>{},
            [](const char *from, int count) { return shifted_chunk(from, count); }, as_it_is);
    else if (source.aligned && source.element_step == 1 &&
             __all_sync(~0U, source.count % CHUNK == 0))
        in_batches(
            std::integral_constant<int, 4>{},
            [](const char *from, int count) { return count ? load_at<uint2>(from) : uint2{}; },
            [&](uint2 eight) { return widen_chunk<T>(eight, source.type); });
    else
        in_batches(
            std::integral_constant<int, 1>{},
            [&](const char *from, int count) { return gathered_chunk<T>(source, from, count); },
            as_it_is);
}

/* THREADS fill LINES lines of CHUNKS chunks, in a tile whose panels have PANEL_LINES.
 *
 * What is read ONCE should leave L2 first. It would otherwise push out the kernels' own code, whose
 * every miss then queues behind the stream. */
template <int LINES, int CHUNKS, int THREADS, int PANEL_LINES = LINES, bool ONCE = false>
struct Filler {
    static constexpr int AT_ONCE = THREADS / CHUNKS;

    char *tile;
    int first_chunk = 0; /* for a tile that shares its panel */

    static DEVICE int chunk() {
        return threadIdx.x % CHUNKS;
    }
    static DEVICE int first() {
        return threadIdx.x % THREADS / CHUNKS;
    }
    /* How many of a line's `elements` are in this thread's chunk, which holds `room`. */
    static DEVICE int count(int elements, int room = CHUNK) {
        return min(max(elements - chunk() * room, 0), room);
    }

    /* A copy with a policy needs its address whole in a register: see copy_whole_chunk. */
    DEVICE uint32_t base() const {
        return ONCE ? kept(static_cast<int>(shared_address(tile))) : shared_address(tile);
    }

    /* Calls visit(offset in the tile, line) for this thread's chunks. */
    template <class Visit> DEVICE void each(Visit visit) const {
        const uint32_t own = chunk_offset<PANEL_LINES>(first(), first_chunk + chunk());
#pragma unroll 8
        for (int done = 0; done < LINES; done += AT_ONCE)
            visit((own ^ done % 8 * 16) + done * LINE_BYTES, first() + done);
    }

    /* `from` is this thread's chunk of the first line. */
    DEVICE void copy_whole(const char *from, int64_t line_step) const {
        const uint32_t start = base();
        from += first() * line_step;
        each([&](uint32_t to, int) {
            copy_whole_chunk<ONCE>(start + to, from);
            from += AT_ONCE * line_step;
        });
    }

    /* Copies `bytes` of each of the first `lines`, from aligned addresses. */
    DEVICE void copy(const char *from, int64_t line_step, int lines, int bytes) const {
        if (LIKELY(lines >= LINES && __all_sync(~0U, bytes == 16)))
            return copy_whole(from, line_step);
        from += first() * line_step;
        each([&](uint32_t to, int line) {
            copy_chunk(shared_address(tile) + to, from, line < lines ? bytes : 0);
            from += AT_ONCE * line_step;
        });
    }

    /* Copies whole chunks of the first `lines`, which come in evenly spaced runs of 16. run(line)
     * is where one starts, or NULL. */
    template <class Run>
    DEVICE void copy_runs(Run run, int64_t line_step, int lines, bool has_chunk) const {
        constexpr int RUN = STRIP;
        static_assert(AT_ONCE <= RUN);
        const uint32_t own = chunk_offset<PANEL_LINES>(first(), first_chunk + chunk());
        const uint32_t tile_start = base();
        const int64_t offset = first() * line_step + chunk() * 16;
        EACH (i, LINES / RUN) {
            const char *start = run(i * RUN);
            const int left = start && has_chunk ? lines - first() : 0;
            const char *from = start + offset;
#pragma unroll
            for (int done = i * RUN; done < (i + 1) * RUN; done += AT_ONCE) {
                const uint32_t to = tile_start + (own ^ done % 8 * 16) + done * LINE_BYTES;
                if constexpr (ONCE)
                    copy_existing_chunk(done < left, to, from);
                else
                    copy_chunk_if(true, done < left, to, from);
                from += AT_ONCE * line_step;
            }
        }
    }

    /* Copies whole chunks of lines at any addresses. */
    DEVICE void copy_scattered(const LineStarts &starts, bool has_chunk) const {
        EACH (half, (LINES + 31) / 32)
#pragma unroll 4
            for (int done = 0; done < (LINES < 32 ? LINES : 32); done += AT_ONCE) {
                const int line = first() + done;
                const char *start = starts.of(line, half);
                copy_chunk_if(true, start && has_chunk,
                              shared_address(tile) + chunk_offset<PANEL_LINES>(
                                                         32 * half + line, first_chunk + chunk()),
                              start + chunk() * 16);
            }
    }

    template <class T>
    DEVICE void convert(const Source &source, const LineStarts &starts, bool scattered) const {
        convert_tile<T>(
            {tile + chunk() / 8 * PANEL_LINES * LINE_BYTES, chunk(), first(), AT_ONCE, LINES},
            source, starts, scattered);
    }
};
