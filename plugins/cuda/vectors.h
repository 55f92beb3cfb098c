/* Vectors of any dtype and stride that go with the rows of a tensor: a norm's weight, or ids. */
#ifndef OPDOCK_CUDA_VECTORS_H
#define OPDOCK_CUDA_VECTORS_H

#include "row_loop.h"

#include <opdock/sdk/pointwise.h>

struct float_vector {
    const char *first; /* NULL if it is absent */
    int64_t stride;    /* in bytes */
    opdock_type type;
    bool aligned; /* it can be loaded 16 bytes at a time */
};

static inline struct float_vector float_vector_of(const opdock_arg *tensor) {
    struct float_vector vector = {NULL, 0, OPDOCK_F32, false};
    if (tensor && opdock_is_tensor(tensor)) {
        vector.first = tensor->first;
        vector.stride = vector_stride(tensor);
        vector.type = tensor->type;
        vector.aligned = is_aligned_vector(tensor);
    }
    return vector;
}

/* Of i32 or i64. */
struct index_vector {
    const char *first;
    int64_t stride;
    opdock_type type;
};

static inline struct index_vector index_vector_of(const opdock_arg *tensor) {
    const struct index_vector vector = {tensor->first, vector_stride(tensor), tensor->type};
    return vector;
}

#ifdef __CUDACC__
#include "floats.cuh"

DEVICE int64_t load_index(const index_vector &vector, int64_t i) {
    return load_index(vector.first + i * vector.stride, vector.type);
}

template <class Real, class T, int N> DEVICE Pack<Real, N> converted(const Pack<T, N> &pack) {
    Pack<Real, N> result;
    EACH (i, N)
        result.at[i] = static_cast<Real>(pack.at[i]);
    return result;
}

/* The vector's pack of that number, plus `offset`, or else `absent`. It is fastest in T or f32. */
template <class T, int N>
DEVICE Pack<RealFor<T>, N> load_floats(const float_vector &vector, int64_t pack, RealFor<T> offset,
                                       RealFor<T> absent) {
    using Real = RealFor<T>;
    const char *at = vector.first + pack * N * vector.stride;
    Pack<Real, N> floats;
    if (!vector.first) {
        EACH (i, N)
            floats.at[i] = absent;
        return floats;
    }
    if (vector.aligned && vector.type == TYPE_OF<T>)
        floats = converted<Real>(load_at<Pack<T, N>>(at));
    else if (vector.aligned && vector.type == OPDOCK_F32)
        floats = converted<Real>(load_at<Pack<float, N>>(at));
    else
        EACH (i, N)
            floats.at[i] = load_float<Real>(at + i * vector.stride, vector.type);
    EACH (i, N)
        floats.at[i] += offset;
    return floats;
}
#endif
#endif
