/* Stands in for a model's layers: softmax, and where no gradient is needed layer_norm, rms_norm and
 * linear. They take contiguous inputs, for which every release of PyTorch gives a contiguous
 * result. */
#pragma once

#include "kernel.h"
#include "route.h"

#include <ATen/Dispatch.h>

#include <cfloat>

namespace shim {

using at::Tensor;
using Parameter = std::optional<Tensor>;

inline Reason input_refusal(const Tensor &x) {
    if (!is_plain(x))
        return UNUSUAL;
    if (!x.dim() || !x.is_contiguous())
        return REFUSED;
    return is_float(x.scalar_type()) ? NONE : DTYPES;
}

/* `tensors` begins with the input. The others may be undefined. */
inline Reason layer_refusal(std::initializer_list<const Tensor *> tensors) {
    const Tensor &x = **tensors.begin();
    for (const Tensor *each : tensors) {
        if (each != &x && !each->defined())
            continue;
        if (!is_plain_beside(*each, x))
            return UNUSUAL;
        if ((each->requires_grad() && c10::GradMode::is_enabled()) || each->_fw_grad(0).defined())
            return GRADIENT;
        if (each->scalar_type() != x.scalar_type())
            return DTYPES;
    }
    return input_refusal(x);
}

inline void sign_layer(Signature &signature, std::initializer_list<const Tensor *> tensors) {
    for (const Tensor *each : tensors)
        each->defined() ? signature.add_tensor(*each) : signature.add(0);
}

/* ---- softmax ---- */

/* Most rows show by their first element that they are not all -inf. */
template <class Element> bool has_hidden_row(const Tensor &x, int64_t dim) {
    const Element *elements = x.const_data_ptr<Element>();
    const int64_t length = x.size(dim);
    const int64_t inner = c10::multiply_integers(x.sizes().slice(dim + 1));
    for (int64_t start = 0; start < x.numel(); start += length * inner) {
        for (const Element *row = elements + start; row < elements + start + inner; row++) {
            int64_t i = 0;
            while (i < length && static_cast<double>(row[i * inner]) == -HUGE_VAL)
                i++;
            if (i == length)
                return true;
        }
    }
    return false;
}

/* A row of all -inf is NaN in PyTorch and 0 in opdock, so a call that has one stays with PyTorch.
 * Only the host can tell that without a launch, so this is for the CPU alone. */
inline Tensor softmax(Previous<Tensor(const Tensor &, int64_t, bool)> &previous, const Tensor &x,
                      int64_t dim, bool widens) {
    Reason refusal = widens ? DTYPES : input_refusal(x);
    if (refusal == NONE && (dim < -x.dim() || dim >= x.dim()))
        refusal = REFUSED;
    const int64_t axis = dim < 0 ? dim + x.dim() : dim;
    const auto ours = [&](const Device &device) -> std::optional<Tensor> {
        if (AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "softmax",
                                            [&] { return has_hidden_row<scalar_t>(x, axis); }))
            return std::nullopt;
        const Tensor out = at::empty(x.sizes(), x.options());
        return result_if(device.ran(SOFTMAX, {Lent(x), opdock_int_value(axis), Lent(out)}), out);
    };
    return route(
        SOFTMAX, x, refusal, [&](Signature &signature) { signature.add_tensor(x).add(axis); }, ours,
        [&] { return previous(x, dim, widens); });
}

/* ---- Norms ---- */

/* With no eps, a row of zeros is NaN in PyTorch and 0 in opdock. */
inline Reason norm_refusal(std::initializer_list<const Tensor *> tensors, c10::SymIntArrayRef shape,
                           double eps) {
    if (const Reason refusal = layer_refusal(tensors))
        return refusal;
    const bool along_rows =
        shape.size() == 1 && shape[0].maybe_as_int() == (*tensors.begin())->size(-1);
    return along_rows && eps >= FLT_MIN ? NONE : REFUSED;
}

inline Tensor layer_norm(Previous<Tensor(const Tensor &, c10::SymIntArrayRef, const Parameter &,
                                         const Parameter &, double, bool)> &previous,
                         const Tensor &x, c10::SymIntArrayRef shape, const Parameter &given_weight,
                         const Parameter &given_bias, double eps, bool cudnn) {
    const Tensor weight = given_weight.value_or(Tensor());
    const Tensor bias = given_bias.value_or(Tensor());
    return route(
        LAYERNORM, x, norm_refusal({&x, &weight, &bias}, shape, eps),
        [&](Signature &signature) {
            sign_layer(signature, {&x, &weight, &bias});
        },
        [&](const Device &device) {
            const Tensor out = at::empty(x.sizes(), x.options());
            return result_if(device.ran(LAYERNORM, {Lent(x), Lent(weight), Lent(bias),
                                                    opdock_float_value(eps), Lent(out)}),
                             out);
        },
        [&] { return previous(x, shape, given_weight, given_bias, eps, cudnn); });
}

inline Tensor rms_norm(Previous<Tensor(const Tensor &, c10::SymIntArrayRef, const Parameter &,
                                       std::optional<double>)> &previous,
                       const Tensor &x, c10::SymIntArrayRef shape, const Parameter &given_weight,
                       std::optional<double> given_eps) {
    const Tensor weight = given_weight.value_or(Tensor());
    const double eps =
        given_eps.value_or(x.scalar_type() == at::kDouble ? DBL_EPSILON : FLT_EPSILON);
    return route(
        RMSNORM, x, norm_refusal({&x, &weight}, shape, eps),
        [&](Signature &signature) {
            sign_layer(signature, {&x, &weight});
        },
        [&](const Device &device) {
            const Tensor out = at::empty(x.sizes(), x.options());
            return result_if(device.ran(RMSNORM, {Lent(x), Lent(weight), opdock_float_value(eps),
                                                  opdock_value{}, Lent(out)}),
                             out);
        },
        [&] { return previous(x, shape, given_weight, given_eps); });
}

/* ---- linear ---- */

inline std::optional<Tensor> multiply(const Device &device, const Tensor &x, const Tensor &weight,
                                      const Tensor &bias) {
    at::DimVector shape(x.sizes());
    shape.back() = weight.size(0);
    const Tensor out = at::empty(shape, x.options());
    return result_if(
        device.ran(
            LINEAR,
            {Lent(x), Lent(weight), Lent(bias), {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, Lent(out)}),
        out);
}

inline Tensor linear(Previous<Tensor(const Tensor &, const Tensor &, const Parameter &)> &previous,
                     const Tensor &x, const Tensor &weight, const Parameter &given_bias) {
    const Tensor bias = given_bias.value_or(Tensor());
    Reason refusal = layer_refusal({&x, &weight, &bias});
    if (refusal == NONE && (x.dim() < 2 || !weight.defined() || weight.dim() != 2))
        refusal = REFUSED;
    if (refusal == NONE && bias.defined() && !bias.is_contiguous())
        refusal = REFUSED; /* PyTorch adds that in place, which its result's version shows */
    return route(
        LINEAR, x, refusal,
        [&](Signature &signature) {
            sign_layer(signature, {&x, &weight, &bias});
        },
        [&](const Device &device) { return multiply(device, x, weight, bias); },
        [&] { return previous(x, weight, given_bias); });
}

} // namespace shim
