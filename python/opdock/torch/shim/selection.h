/* Stands in for topk, sort and argsort. PyTorch leaves the order of ties open unless it is asked
 * for a stable sort, which is the one order that opdock has. */
#pragma once

#include "kernel.h"
#include "route.h"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/gather.h>

namespace shim {

using at::Tensor;
using Selected = std::tuple<Tensor, Tensor>; /* values and indices */

inline Reason selection_refusal(const Tensor &x, int64_t dim) {
    if (!is_plain(x) || !x.dim())
        return UNUSUAL;
    if (dim < -x.dim() || dim >= x.dim())
        return REFUSED;
    return is_number(x.scalar_type()) ? NONE : DTYPES;
}

inline void sign_selection(Signature &signature, const Tensor &x, int64_t dim) {
    signature.add_tensor(x).add(dim < 0 ? dim + x.dim() : dim);
}

inline bool select_into(const Device &device, const Selected &out, const Tensor &x, int64_t k,
                        int64_t dim, bool largest, bool sorted) {
    return device.ran(TOPK, {Lent(x), opdock_int_value(k), opdock_int_value(dim),
                             opdock_bool_value(largest), opdock_bool_value(sorted), opdock_value{},
                             Lent(std::get<0>(out)), Lent(std::get<1>(out))});
}

inline std::optional<Selected> select_best(const Device &device, const Tensor &x, int64_t k,
                                           int64_t dim, bool largest, bool sorted) {
    at::DimVector shape(x.sizes());
    shape[c10::maybe_wrap_dim(dim, x.dim())] = k;
    Selected out{at::empty(shape, x.options()), at::empty(shape, x.options().dtype(at::kLong))};
    return result_if(select_into(device, out, x, k, dim, largest, sorted), out);
}

inline Selected topk(Previous<Selected(const Tensor &, int64_t, int64_t, bool, bool)> &previous,
                     const Tensor &x, int64_t k, int64_t dim, bool largest, bool sorted) {
    Reason refusal = selection_refusal(x, dim);
    if (refusal == NONE && (k < 1 || k > x.size(dim)))
        refusal = REFUSED;
    return route(
        TOPK, x, refusal,
        [&](Signature &signature) { sign_selection(signature.add_length(k).add(sorted), x, dim); },
        [&](const Device &device) { return select_best(device, x, k, dim, largest, sorted); },
        [&] { return previous(x, k, dim, largest, sorted); });
}

inline std::optional<Tensor> order_of(const Device &device, const Tensor &x, int64_t dim,
                                      bool descending) {
    const Tensor indices = at::empty_like(x, x.options().dtype(at::kLong));
    return result_if(
        device.ran(ARGSORT, {Lent(x), opdock_int_value(dim), opdock_bool_value(descending),
                             opdock_value{}, Lent(indices)}),
        indices);
}

/* On the CPU, PyTorch's gather would start OpenMP's threads where its sort does not, and a child
 * that is forked afterwards would hang. There the values come from a topk of all. */
inline std::optional<Selected> sort_both(const Device &device, const Tensor &x, int64_t dim,
                                         bool descending) {
    Tensor values = at::empty_like(x);
    if (x.is_cpu()) {
        Selected out{values, at::empty_like(x, x.options().dtype(at::kLong))};
        return result_if(select_into(device, out, x, x.size(dim), dim, descending, true), out);
    }
    const std::optional<Tensor> indices = order_of(device, x, dim, descending);
    if (!indices)
        return std::nullopt;
    const at::AutoDispatchBelowADInplaceOrView unrecorded;
    return Selected{at::gather_out(values, x, dim, *indices), *indices};
}

inline Selected
sort(Previous<Selected(const Tensor &, std::optional<bool>, int64_t, bool)> &previous,
     const Tensor &x, std::optional<bool> stable, int64_t dim, bool descending) {
    return route(
        SORT, x, selection_refusal(x, dim),
        [&](Signature &signature) {
            sign_selection(signature.add(stable.value_or(false), descending), x, dim);
        },
        [&](const Device &device) { return sort_both(device, x, dim, descending); },
        [&] { return previous(x, stable, dim, descending); });
}

template <class Theirs>
Tensor argsort_or(const Tensor &x, bool stable, int64_t dim, bool descending, Theirs theirs) {
    return route(
        ARGSORT, x, selection_refusal(x, dim),
        [&](Signature &signature) { sign_selection(signature.add(stable, descending), x, dim); },
        [&](const Device &device) { return order_of(device, x, dim, descending); }, theirs);
}

inline Tensor argsort(Previous<Tensor(const Tensor &, int64_t, bool)> &previous, const Tensor &x,
                      int64_t dim, bool descending) {
    return argsort_or(x, false, dim, descending, [&] { return previous(x, dim, descending); });
}

inline Tensor argsort_stable(Previous<Tensor(const Tensor &, bool, int64_t, bool)> &previous,
                             const Tensor &x, bool stable, int64_t dim, bool descending) {
    return argsort_or(x, stable, dim, descending,
                      [&] { return previous(x, stable, dim, descending); });
}

} // namespace shim
