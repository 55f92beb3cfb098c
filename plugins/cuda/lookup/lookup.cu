/* take and put. A team of threads takes a segment of one row, so it reads one id, and moves units
 * of up to 16 bytes side by side. In a large call each thread loads several before it stores any,
 * to keep enough bytes in flight behind the wait for the id. A small call has a thread for each
 * unit. */
#include "fp8.cuh"
#include "instructions.cuh"
#include "kernel_args.h"
#include "weights/factors.cuh"
#include "weights/places.cuh"

namespace {

enum { ROWS = OPDOCK_LOOKUP_ROWS, TABLE, IDS };

/* What a thread moves. */
struct Share {
    char *rows, *table; /* at the start of the run */
    int64_t id;         /* -1 if it is out of range */
    int64_t first, end; /* units */
    int team;

    DEVICE explicit Share(const lookup_args &args) : team(1 << args.team_log2) {
        const int64_t index = (int64_t{blockIdx.x} * LOOKUP_BLOCK + threadIdx.x) >> args.team_log2;
        const int64_t run = index / args.segments;
        const auto starts = row_starts(args.batch, min(run, args.batch.rows - 1));
        first =
            (index - run * args.segments) * team * args.thread_units + (threadIdx.x & (team - 1));
        end = run < args.batch.rows ? min(args.units, first + team * args.thread_units) : 0;
        prefetch_to_l2(starts.at[IDS]);
        admit_next_kernel();
        await_previous_kernel(args);
        id = args.long_ids ? load_at<int64_t>(starts.at[IDS]) : load_at<int32_t>(starts.at[IDS]);
        if (static_cast<uint64_t>(id) >= static_cast<uint64_t>(args.table_rows))
            id = -1;
        rows = starts.at[ROWS];
        table = starts.at[TABLE] + id * args.row_stride;
    }

    /* `load` gives a Unit from an address, and `store` writes one there. take gets zeros for an id
     * out of range. */
    template <class Unit, int MOST, class Load, class Store>
    DEVICE void move(const lookup_args &args, Load load, Store store) const {
        const int64_t from_step = args.batch.column_strides[args.puts ? ROWS : TABLE];
        const int64_t to_step = args.batch.column_strides[args.puts ? TABLE : ROWS];
        Unit held[MOST] = {};
        const auto load_from = [&](const char *from) {
            EACH (i, MOST)
                if (first + i * team < end)
                    held[i] = load(from + (first + i * team) * from_step);
        };
        if (args.puts) /* without waiting for the id */
            load_from(rows);
        else if (id >= 0)
            load_from(table);
        EACH (i, MOST)
            if (first + i * team < end && (id >= 0 || !args.puts))
                store((args.puts ? table : rows) + (first + i * team) * to_step, held[i]);
    }
};

template <class Unit>
__global__ void __launch_bounds__(LOOKUP_BLOCK) move(const __grid_constant__ lookup_args args) {
    Share(args).move<Unit, LOOKUP_MAX_UNITS>(
        args, [](const char *at) { return load_at<Unit>(at); },
        [](char *at, const Unit &unit) { store_at(at, unit); });
}

/* ---- Casts ---- */

template <class Real, int N, class T, class Widen>
DEVICE Pack<Real, N> load_as(const char *at, Widen widen) {
    const auto stored = load_at<Pack<T, N>>(at);
    Pack<Real, N> numbers;
    EACH (i, N)
        numbers.at[i] = widen(stored.at[i]);
    return numbers;
}

template <class Real, int N> DEVICE Pack<Real, N> load_numbers(const char *at, opdock_type type) {
    const auto widen = [](auto element) { return static_cast<float>(element); };
    if constexpr (std::is_same_v<Real, double>)
        if (type == OPDOCK_F64)
            return load_at<Pack<Real, N>>(at);
    switch (type) {
    case OPDOCK_F16: return load_as<Real, N, __half>(at, widen);
    case OPDOCK_BF16: return load_as<Real, N, __nv_bfloat16>(at, widen);
    case OPDOCK_F32: return load_as<Real, N, float>(at, widen);
    default:
        return load_as<Real, N, uint8_t>(at,
                                         [&](uint8_t byte) { return widen(from_fp8(byte, type)); });
    }
}

DEVICE uint8_t fp8_of(float value, int type) {
    return to_fp8(value, type);
}

DEVICE uint8_t fp8_of(double value, int type) {
    if (type == OPDOCK_F8E4M3)
        return __nv_cvt_double_to_fp8(value, __NV_SATFINITE, __NV_E4M3);
    return __nv_cvt_double_to_fp8(value, __NV_SATFINITE, __NV_E5M2) + (isinf(value) ? 1 : 0);
}

template <class Real, int N, class Narrow>
DEVICE void store_as(char *at, const Pack<Real, N> &numbers, Narrow narrow) {
    Pack<decltype(narrow(Real{})), N> stored;
    EACH (i, N)
        stored.at[i] = narrow(numbers.at[i]);
    store_at(at, stored);
}

template <class Real, int N>
DEVICE void store_numbers(char *at, opdock_type type, const Pack<Real, N> &numbers) {
    if constexpr (std::is_same_v<Real, double>)
        if (type == OPDOCK_F64)
            return store_at(at, numbers);
    switch (type) {
    case OPDOCK_F16: return store_as(at, numbers, [](Real x) { return __half(x); });
    case OPDOCK_BF16: return store_as(at, numbers, [](Real x) { return __nv_bfloat16(x); });
    case OPDOCK_F32: return store_as(at, numbers, [](Real x) { return static_cast<float>(x); });
    case OPDOCK_F8E4M3:
        return store_as(at, numbers, [](Real x) { return fp8_of(x, OPDOCK_F8E4M3); });
    default: return store_as(at, numbers, [](Real x) { return fp8_of(x, OPDOCK_F8E5M2); });
    }
}

template <class Real, int N>
__global__ void __launch_bounds__(LOOKUP_BLOCK) cast(const __grid_constant__ lookup_args args) {
    using Unit = Pack<Real, N>;
    Share(args).move<Unit, 1>(
        args,
        [&](const char *at) {
            return load_numbers<Real, N>(at, args.puts ? args.rows_type : args.table_type);
        },
        [&](char *at, Unit unit) {
            if (args.scale != 1)
                EACH (i, N)
                    unit.at[i] /= static_cast<Real>(args.scale);
            store_numbers(at, args.puts ? args.table_type : args.rows_type, unit);
        });
}

/* ---- Packed tables ---- */

/* In f64, so that values with no factors are rounded once. */
__global__ void __launch_bounds__(LOOKUP_BLOCK)
    take_floats(const __grid_constant__ lookup_args args) {
    const planes &weight = args.weight;
    const Share own(args);
    if (own.first >= own.end)
        return;
    double value = 0;
    if (own.id >= 0) {
        const RowFactors<double> factors(weight, own.id / TILE_ROWS, own.id % 8, own.first);
        value = load_float<double>(weight.values + own.id * weight.row_stride +
                                       own.first * (weight.bits / 8),
                                   weight.value);
        value = own.id / 8 % 2 ? factors.weight(value, 1) : factors.weight(value, 0);
    }
    store_float(own.rows + own.first * args.element_stride, args.rows_type, value);
}

/* A unit is what one lane has of a chunk, in one of its two rows. */
template <class T>
__global__ void __launch_bounds__(LOOKUP_BLOCK)
    take_chunks(const __grid_constant__ lookup_args args) {
    static_assert(int{PACKED_UNIT} == LANE_DEPTH);
    const planes &weight = args.weight;
    const Share own(args);
    if (own.first >= own.end)
        return;
    const int64_t column = own.first * PACKED_UNIT;
    Pack<T, PACKED_UNIT> unit = {};
    if (own.id >= 0) {
        const int64_t tile = own.id / TILE_ROWS;
        const bool lower = own.id / 8 % 2;
        const auto pairs = lane_values(weight, (tile * weight.chunks + own.first / 4) * 32 +
                                                   own.id % 8 * 4 + own.first % 4);
        const RowFactors<RealFor<T>> factors(weight, tile, own.id % 8, column);
        EACH (i, PACKED_UNIT) {
            const float2 first = __half22float2(pairs.at[i / 2 * 2]);
            const float2 second = __half22float2(pairs.at[i / 2 * 2 + 1]);
            unit.at[i] = static_cast<T>(lower ? factors.weight(i % 2 ? second.y : second.x, 1)
                                              : factors.weight(i % 2 ? first.y : first.x, 0));
        }
    }
    char *at = own.rows + column * args.element_stride;
    if (args.aligned && column + PACKED_UNIT <= args.run)
        return store_at(at, unit);
    EACH (i, PACKED_UNIT)
        if (column + i < args.run)
            store_at(at + i * args.element_stride, unit.at[i]);
}

template <class Kernel> const void *address_of(Kernel *kernel) {
    return reinterpret_cast<const void *>(kernel);
}

} // namespace

const void *move_kernel(int32_t bytes) {
    switch (bytes) {
    case 1: return address_of(move<uint8_t>);
    case 2: return address_of(move<uint16_t>);
    case 4: return address_of(move<uint32_t>);
    case 8: return address_of(move<uint64_t>);
    default: return address_of(move<uint4>);
    }
}

const void *cast_kernel(bool vectors, bool wide) {
    if (vectors)
        return address_of(cast<float, CAST_UNIT>);
    return wide ? address_of(cast<double, 1>) : address_of(cast<float, 1>);
}

const void *take_packed_kernel(coding which, opdock_type type) {
    if (which == ROW_MAJOR)
        return address_of(take_floats);
    return with_float_type(type,
                           [](auto element) { return address_of(take_chunks<decltype(element)>); });
}
