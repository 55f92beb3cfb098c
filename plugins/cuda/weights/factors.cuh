/* Reads scales and offsets, whose dtypes are known only at run time. */
#pragma once

#include "chunk.cuh"

/* Calls `visit` with a value of the type. */
template <class Visit> DEVICE auto with_factor_type(opdock_type type, Visit visit) {
    switch (type) {
    case OPDOCK_U8: return visit(uint8_t{});
    case OPDOCK_I8: return visit(int8_t{});
    case OPDOCK_F16: return visit(__half{});
    case OPDOCK_BF16: return visit(__nv_bfloat16{});
    case OPDOCK_F32: return visit(float{});
    default: return visit(double{});
    }
}

/* The factors of rows g and g + 8, among the 16 at `factors`. */
template <class Real, class Stored>
DEVICE Pack<Real, 2> stored_factors(const char *factors, int g) {
    const auto pair = load_at<Pack<Stored, 2>>(factors + g * 2 * sizeof(Stored));
    return {{static_cast<Real>(pair.at[0]), static_cast<Real>(pair.at[1])}};
}

template <class Real>
DEVICE Pack<Real, 2> load_factors(const char *factors, opdock_type type, int g, Real absent) {
    if (type == OPDOCK_TYPE_COUNT)
        return {{absent, absent}};
    return with_factor_type(
        type, [&](auto stored) { return stored_factors<Real, decltype(stored)>(factors, g); });
}

/* What turns the values at `k` of a tile's rows g and g + 8 into weights. */
template <class Real> struct RowFactors {
    Pack<Real, 2> scale = {{1, 1}}, offset = {{1, 1}};

    DEVICE RowFactors(const planes &weight, int64_t tile, int g, int64_t k) {
        multiply_by(weight.groups, tile, g, k, -Real{0});
        multiply_by(weight.supers, tile, g, k, 1);
    }

    DEVICE void multiply_by(const factor_plane &plane, int64_t tile, int g, int64_t k,
                            Real no_offset) {
        const char *record =
            plane.first + (tile * plane.records + (k >> plane.shift)) * plane.record_bytes;
        const auto scales = load_factors<Real>(record, plane.scale, g, 1);
        const auto offsets = load_factors(record + plane.offsets_start, plane.offset, g, no_offset);
        EACH (half, 2) {
            scale.at[half] *= scales.at[half];
            offset.at[half] *= offsets.at[half];
        }
    }

    DEVICE Real weight(Real value, int half) const {
        return fma(value, scale.at[half], offset.at[half]);
    }
};
