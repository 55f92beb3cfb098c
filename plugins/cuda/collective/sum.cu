/* all_reduce, with a thread to a vector.
 *
 * push: each rank writes its data into every other's inbox, and waits for theirs. One trip.
 * pull: each rank puts its data on its stage, and after a barrier reads all the others'.
 * two-shot: see two_shot.cuh. It moves twice the data whatever the number of ranks. */
#include "two_shot.cuh"

namespace {

/* A thread's vectors. The first is loaded while the block enters. */
template <bool STRIDED> struct Mine {
    const collective_args &args;
    const Tensors<STRIDED> tensors{args};
    const int first =
        block_index(args) * static_cast<int>(blockDim.x) + static_cast<int>(threadIdx.x);
    const Vector ready =
        first >= 0 && first < args.count ? tensors.load(X, 0, args.first + first) : Vector{};

    template <class Visit> DEVICE void each(Visit visit) const {
#pragma unroll 1
        for (int i = first; i < static_cast<int>(args.count); i += args.blocks * blockDim.x)
            visit(i);
    }
    DEVICE Vector load(int i) const {
        return i == first ? ready : tensors.load(X, 0, args.first + i);
    }
    DEVICE void store(int i, Vector sum) const {
        tensors.store(OUT, 0, args.first + i, sum);
    }
};

template <class T, bool STRIDED> KERNEL push(const __grid_constant__ Argument<STRIDED> argument) {
    const collective_args &args = work_in(argument);
    Call call{args};
    call.arrive();
    const Mine<STRIDED> mine{args};
    if (!call.enter(args.signature))
        return;
    mine.each([&](int i) { call.send(i, mine.load(i)); });
    mine.each([&](int i) { mine.store(i, call.receive<T>(i, mine.load(i))); });
}

template <class T, bool STRIDED> KERNEL pull(const __grid_constant__ Argument<STRIDED> argument) {
    const collective_args &args = work_in(argument);
    Call call{args};
    call.arrive();
    const Mine<STRIDED> mine{args};
    if (!call.enter(args.signature))
        return;
    Vector *stage = call.stage(args.peers.stages[args.peers.rank]);
    mine.each([&](int i) { st_v2(stage + i, mine.load(i)); });
    if (call.barrier())
        mine.each([&](int i) { mine.store(i, call.sum_of_stages<T, MAX_RANKS>(i)); });
}

template <bool STRIDED> struct Copies {
    static constexpr int AT_ONCE = STRIDED ? 1 : 4;
    const Tensors<STRIDED, true> tensors;

    template <class Load, class Store> static DEVICE void copy(int count, Load load, Store store) {
#pragma unroll 1
        for (int first = threadIdx.x; first < count; first += AT_ONCE * MAX_THREADS) {
            Vector some[AT_ONCE] = {};
            EACH (i, AT_ONCE)
                if (first + i * MAX_THREADS < count)
                    some[i] = load(first + i * MAX_THREADS);
            EACH (i, AT_ONCE)
                if (first + i * MAX_THREADS < count)
                    store(first + i * MAX_THREADS, some[i]);
        }
    }
    DEVICE void put(Vector *slot, int64_t first, int count) const {
        copy(
            count, [&](int i) { return tensors.load(X, 0, first + i); },
            [&](int i, Vector own) { st_v2(slot + i, own); });
    }
    DEVICE void take(const Vector *slot, int64_t first, int count) const {
        copy(
            count, [&](int i) { return ld_v2(slot + i); },
            [&](int i, Vector sum) { tensors.store(OUT, 0, first + i, sum); });
    }
};

template <class By, bool STRIDED> DEVICE void sum_in_two_shots(const collective_args &args) {
    Call call{args};
    call.arrive();
    const Copies<STRIDED> ends{{args}};
    if (call.enter(args.signature))
        two_shots<By>(args, call, 1, ends);
}

template <class T, bool STRIDED>
KERNEL two_shot(const __grid_constant__ Argument<STRIDED> argument) {
    sum_in_two_shots<ByLoads<T>, STRIDED>(work_in(argument));
}

template <class T, bool STRIDED>
KERNEL multicast(const __grid_constant__ Argument<STRIDED> argument) {
#if __CUDA_ARCH__ >= 900
    sum_in_two_shots<ByMulticast<T>, STRIDED>(work_in(argument));
#else
    (void)argument;
#endif
}

} // namespace

const void *find_sum_kernel(kernel kernel, opdock_type type, bool strided) {
    const auto find = [&](auto element, auto is_strided) -> const void * {
        using T = decltype(element);
        constexpr bool STRIDED = decltype(is_strided)::value;
        if constexpr (!std::is_integral_v<T>) {
            if (kernel == PUSH)
                return address_of(push<T, STRIDED>);
            if constexpr (sizeof(T) <= 4)
                if (kernel == MULTICAST)
                    return address_of(multicast<T, STRIDED>);
        }
        return kernel == PULL       ? address_of(pull<T, STRIDED>)
               : kernel == TWO_SHOT ? address_of(two_shot<T, STRIDED>)
                                    : nullptr;
    };
    if (type >= OPDOCK_F16)
        return find_for_float(type, strided, find);
    switch (opdock_type_size(type)) {
    case 1: return find_as<uint8_t>(strided, find);
    case 2: return find_as<uint16_t>(strided, find);
    case 4: return find_as<uint32_t>(strided, find);
    default: return find_as<uint64_t>(strided, find);
    }
}
