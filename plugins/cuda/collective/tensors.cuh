/* A tensor's rows as 16-byte vectors. A plain kernel has them whole and aligned. A strided one
 * takes any view, and reads zeros past the end of a row. */
#pragma once

#include "vectors.cuh"

template <bool STRIDED> using Argument = std::conditional_t<STRIDED, strided_args, collective_args>;

DEVICE const collective_args &work_in(const collective_args &args) {
    return args;
}

DEVICE const collective_args &work_in(const strided_args &strided) {
    return strided.base;
}

/* The elements of one vector. */
struct Span {
    char *at; /* null for a tensor with runs, until it is sought */
    int64_t step, index;
    int size, elements;

    DEVICE bool is_whole() const {
        return elements * size == VECTOR_BYTES && step == size &&
               reinterpret_cast<uintptr_t>(at) % VECTOR_BYTES == 0;
    }

    /* Returns how many elements lie `step` apart from there on. */
    DEVICE int64_t seek(const collective_args &args, int which) {
        const tensor &of = args.tensors[which];
        const opdock_run *runs = reinterpret_cast<const strided_args &>(args).runs + of.first_run;
        int64_t rest = index;
        int64_t left = 0;
        at = of.first;
#pragma unroll 1
        for (int run = 0; run < of.run_count; run++) {
            const int64_t above = run + 1 < of.run_count ? rest / runs[run].length : 0;
            const int64_t digit = rest - above * runs[run].length;
            at += digit * runs[run].stride;
            left = run ? left : runs->length - digit;
            rest = above;
        }
        return left;
    }

    /* Calls `visit(element, from, to)` for each stretch of lanes, with `at` where lane 0 would be.
     */
    template <class Visit>
    DEVICE void each_stretch(int64_t left, const collective_args &args, int which, Visit visit) {
#pragma unroll 1
        for (int from = 0;; left = seek(args, which)) {
            const int to = static_cast<int>(min(from + left, int64_t{elements}));
            at -= from * step;
            size == 1   ? visit(uint8_t{}, from, to)
            : size == 2 ? visit(uint16_t{}, from, to)
            : size == 4 ? visit(uint32_t{}, from, to)
                        : visit(uint64_t{}, from, to);
            if (to == elements)
                return;
            index += to - from;
            from = to;
        }
    }
};

DEVICE Span span_of(const tensor &of, int64_t row, int64_t vector) {
    const int lanes = VECTOR_BYTES >> (__ffs(of.size) - 1);
    const int64_t column = vector * lanes;
    return {of.run_count ? nullptr : of.first + row * of.pitch + column * of.step, of.step,
            row * of.width + column, of.size,
            static_cast<int>(min(of.width - column, int64_t{lanes}))};
}

static __device__ __noinline__ Vector gather(const collective_args &args, int which, int64_t row,
                                             int64_t vector) {
    Span span = span_of(args.tensors[which], row, vector);
    const int64_t left = span.at ? span.elements : span.seek(args, which);
    if (left >= span.elements && span.is_whole())
        return ld_v2(reinterpret_cast<const Vector *>(span.at));
    Vector got = {};
    span.each_stretch(left, args, which, [&](auto element, int from, int to) {
        using Element = decltype(element);
        Element lanes[VECTOR_BYTES / sizeof element] = {};
        EACH (lane, VECTOR_BYTES / static_cast<int>(sizeof element))
            if (lane >= from && lane < to)
                lanes[lane] = *reinterpret_cast<const Element *>(span.at + lane * span.step);
        got = {got.low | bits_as<Vector>(lanes).low, got.high | bits_as<Vector>(lanes).high};
    });
    return got;
}

static __device__ __noinline__ void scatter(const collective_args &args, int which, int64_t row,
                                            int64_t vector, Vector value) {
    Span span = span_of(args.tensors[which], row, vector);
    const int64_t left = span.at ? span.elements : span.seek(args, which);
    if (left >= span.elements && span.is_whole())
        return st_v2(reinterpret_cast<Vector *>(span.at), value);
    span.each_stretch(left, args, which, [&](auto element, int from, int to) {
        using Element = decltype(element);
        constexpr int LANES = VECTOR_BYTES / sizeof element;
        EACH (lane, LANES)
            if (lane >= from && lane < to)
                *reinterpret_cast<Element *>(span.at + lane * span.step) =
                    static_cast<Element>((lane < LANES / 2 ? value.low : value.high) >>
                                         lane % (LANES / 2) * 8 * sizeof element);
    });
}

/* STREAMED accesses leave L2 to the stages. */
template <bool STRIDED, bool STREAMED = false> struct Tensors {
    const collective_args &args;

    DEVICE Vector *address(int which, int64_t row, int64_t vector) const {
        const tensor &of = args.tensors[which];
        return reinterpret_cast<Vector *>(of.first + row * of.pitch) + vector;
    }
    DEVICE Vector load(int which, int64_t row, int64_t vector) const {
        if constexpr (STRIDED)
            return gather(args, which, row, vector);
        else if constexpr (STREAMED)
            return ld_cs_v2(address(which, row, vector));
        else
            return ld_v2(address(which, row, vector));
    }
    DEVICE void store(int which, int64_t row, int64_t vector, Vector value) const {
        if constexpr (STRIDED)
            scatter(args, which, row, vector, value);
        else if constexpr (STREAMED)
            st_cs_v2(address(which, row, vector), value);
        else
            st_v2(address(which, row, vector), value);
    }
    DEVICE void prefetch(int which, int64_t row, int64_t vector) const {
        if constexpr (!STRIDED)
            prefetch_l1(address(which, row, vector));
    }
};
