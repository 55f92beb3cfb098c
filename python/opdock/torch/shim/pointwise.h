/* Stands in for the comparisons, lerp, and copies that change a layout. */
#pragma once

#include "kernel.h"
#include "route.h"

#include <ATen/TensorIterator.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/result_type.h>

#include <cfloat>

namespace shim {

using at::Scalar;
using at::Tensor;
using Operands = std::initializer_list<const Tensor *>;

/* On fewer elements, the work is nothing beside the cost of any call. */
inline bool is_tiny(Operands operands) {
    constexpr int64_t FEWEST = 1024;
    int64_t rank = 0;
    for (const Tensor *x : operands) {
        if (x->numel() >= FEWEST)
            return false;
        rank = std::max(rank, x->dim());
    }
    int64_t elements = 1; /* that they broadcast to */
    for (int64_t axis = -rank; axis < 0 && elements < FEWEST; axis++) {
        int64_t length = 1;
        for (const Tensor *x : operands)
            length = std::max(length, axis < -x->dim() ? 1 : x->sizes().end()[axis]);
        elements *= length;
    }
    return elements < FEWEST;
}

inline Reason pointwise_refusal(Operands operands) {
    for (const Tensor *x : operands)
        if (!is_plain_beside(*x, **operands.begin()))
            return UNUSUAL;
    return !takes_always() && is_tiny(operands) ? SMALL : NONE;
}

/* A transpose is much slower where its rows fall into the same sets of the cache. */
inline void sign_pointwise(Signature &signature, Operands operands) {
    for (const Tensor *x : operands)
        signature.add_tensor(*x, 1024);
}

/* A result with the shape and strides that PyTorch's iterator gives. Undefined if there is none. */
inline Tensor pointwise_empty(Operands operands, at::ScalarType type) try {
    at::TensorIteratorConfig config;
    config.check_all_same_dtype(false).check_all_same_device(false).set_check_mem_overlap(false);
    config.declare_static_dtype_and_device(type, (*operands.begin())->device());
    config.add_owned_output(Tensor());
    for (const Tensor *x : operands)
        config.add_const_input(*x);
    return config.build().output();
} catch (const c10::Error &) {
    return {};
}

/* ---- Comparisons ---- */

inline bool is_comparable(at::ScalarType type) {
    return is_number(type) || type == at::kBool;
}

/* PyTorch compares in a common dtype and opdock truly, which differ only if that one rounds. */
inline bool widen_exactly(const Tensor &a, const Tensor &b) {
    const at::ScalarType x = a.scalar_type();
    const at::ScalarType y = b.scalar_type();
    return is_comparable(x) && is_comparable(y) &&
           (x == y ||
            (is_float(x) == is_float(y) && at::result_type(a, b) == c10::promoteTypes(x, y)));
}

/* On the CPU, PyTorch first copies an operand into the common dtype, which closes its gaps. */
inline Tensor as_promoted(const Tensor &x, const Tensor &other) {
    const bool copied =
        x.is_cpu() && x.scalar_type() != c10::promoteTypes(x.scalar_type(), other.scalar_type());
    return copied && !x.is_non_overlapping_and_dense() ? at::empty_like(x) : x;
}

template <Op op>
Tensor compare(Previous<Tensor(const Tensor &, const Tensor &)> &previous, const Tensor &a,
               const Tensor &b) {
    Reason refusal = pointwise_refusal({&a, &b});
    if (refusal == NONE && !widen_exactly(a, b))
        refusal = DTYPES;
    return route(
        op, a, refusal,
        [&](Signature &signature) {
            sign_pointwise(signature, {&a, &b});
        },
        [&](const Device &device) {
            const Tensor first = as_promoted(a, b);
            const Tensor second = as_promoted(b, a);
            const Tensor out = pointwise_empty({&first, &second}, at::kBool);
            return result_if(out.defined() && device.ran(op, {Lent(a), Lent(b), Lent(out)}), out);
        },
        [&] { return previous(a, b); });
}

/* Whether it might, as an f32, lie midway between two halves. Some releases of PyTorch round
 * through f32, and then get another half than opdock does. */
inline bool rounds_to_a_tie(double number) {
    if (!(std::abs(number) <= FLT_MAX))
        return false;
    const auto single = static_cast<float>(number);
    return single != number && std::bit_cast<uint32_t>(single) % (1 << 12) == 0;
}

inline bool holds(at::ScalarType type, int64_t number) {
    constexpr int64_t MOST_EXACT = 1 << 24;
    if (is_float(type))
        return -MOST_EXACT <= number && number <= MOST_EXACT;
    const size_t bits = type == at::kBool ? 1 : 8 * c10::elementSize(type);
    return c10::isSignedType(type) ? number >> (bits - 1) == number >> 63 : number >> bits == 0;
}

/* The number that makes opdock compare as PyTorch does, or an absent one. */
inline opdock_value as_compared(const Scalar &number, at::ScalarType type) {
    if (!is_comparable(type) || number.isSymbolic())
        return {};
    if (number.type() == at::kLong || number.isBoolean())
        return holds(type, number.toLong()) ? opdock_int_value(number.toLong()) : opdock_value{};
    if (!number.isFloatingPoint() || !is_float(type) ||
        (c10::elementSize(type) == 2 && rounds_to_a_tie(number.toDouble())))
        return {};
    return opdock_float_value(number.toDouble());
}

template <Op op>
Tensor compare_with_number(Previous<Tensor(const Tensor &, const Scalar &)> &previous,
                           const Tensor &a, const Scalar &b) {
    Reason refusal = pointwise_refusal({&a});
    const opdock_value number = refusal == NONE ? as_compared(b, a.scalar_type()) : opdock_value{};
    if (refusal == NONE && number.tag == OPDOCK_TAG_ABSENT)
        refusal = DTYPES;
    return route(
        op, a, refusal, [&](Signature &signature) { sign_pointwise(signature, {&a}); },
        [&](const Device &device) {
            /* PyTorch wraps the number in a tensor, and that bears on the strides. */
            const Tensor wrapped = at::empty({}, at::TensorOptions(at::kCPU));
            const Tensor out = pointwise_empty({&a, &wrapped}, at::kBool);
            return result_if(out.defined() && device.ran(op, {Lent(a), number, Lent(out)}), out);
        },
        [&] { return previous(a, b); });
}

/* ---- lerp. A weight is a Tensor or a Scalar. ---- */

inline Reason lerp_refusal(Operands operands) {
    const at::ScalarType type = (*operands.begin())->scalar_type();
    for (const Tensor *x : operands)
        if (x->scalar_type() != type || !is_float(type))
            return DTYPES;
    return pointwise_refusal(operands);
}

/* Calls `use` with the operands that are tensors, the weight, and what the rules say. */
template <class Use>
Tensor with_lerp_operands(const Tensor &start, const Tensor &end, const Tensor &weight, Use use) {
    const Operands operands = {&start, &end, &weight};
    return use(
        operands, [&] { return Lent(weight); }, lerp_refusal(operands));
}

template <class Use>
Tensor with_lerp_operands(const Tensor &start, const Tensor &end, const Scalar &weight, Use use) {
    const Operands operands = {&start, &end};
    const bool fits =
        !weight.isComplex() && !weight.isSymbolic() && !(std::abs(weight.toDouble()) > FLT_MAX);
    return use(
        operands, [&] { return opdock_float_value(weight.toDouble()); },
        fits ? lerp_refusal(operands) : DTYPES);
}

template <class Weight>
Tensor lerp(Previous<Tensor(const Tensor &, const Tensor &, const Weight &)> &previous,
            const Tensor &start, const Tensor &end, const Weight &weight) {
    return with_lerp_operands(
        start, end, weight, [&](Operands operands, auto lent, Reason refusal) {
            return route(
                LERP, start, refusal,
                [&](Signature &signature) { sign_pointwise(signature, operands); },
                [&](const Device &device) {
                    const Tensor out = pointwise_empty(operands, start.scalar_type());
                    return result_if(out.defined() && device.ran(LERP, {Lent(start), Lent(end),
                                                                        lent(), Lent(out)}),
                                     out);
                },
                [&] { return previous(start, end, weight); });
        });
}

/* Its trial writes to a copy. */
template <class Weight>
Tensor &lerp_in_place(Previous<Tensor &(Tensor &, const Tensor &, const Weight &)> &previous,
                      Tensor &start, const Tensor &end, const Weight &weight) {
    with_lerp_operands(start, end, weight, [&](Operands operands, auto lent, Reason refusal) {
        const auto blend = [&](const Device &device, const Tensor &x) {
            x.mutable_data_ptr(); /* ends any sharing that is copy-on-write */
            const opdock_status status = device.call(LERP, {Lent(x), Lent(end), lent(), Lent(x)});
            /* These two come after validation, so some elements may have been written. */
            TORCH_CHECK(status != OPDOCK_ERROR_DEVICE && status != OPDOCK_ERROR_PLUGIN,
                        "opdock: ", links.api->last_error());
            return status == OPDOCK_OK;
        };
        return route(
            LERP, start, refusal,
            [&](Signature &signature) { sign_pointwise(signature.add(true), operands); },
            [&](const Device &device) { return result_if(blend(device, start), start); },
            [&]() -> Tensor { return previous(start, end, weight); },
            [&](const Device &device) {
                const at::AutoDispatchBelowADInplaceOrView unrecorded;
                Tensor spare = at::empty_like(start).copy_(start);
                return run_trial(
                    device.place, [&] { return blend(device, spare); },
                    [&] { return previous(spare, end, weight), true; });
            });
    });
    return start;
}

/* ---- Copies ---- */

using Format = std::optional<at::MemoryFormat>;

/* One that keeps the layout of a dense tensor is a plain copy of memory. */
inline bool keeps_layout(const Tensor &x, at::MemoryFormat format) {
    return format == at::MemoryFormat::Preserve ? x.is_non_overlapping_and_dense()
                                                : x.is_contiguous(format);
}

template <class Theirs> Tensor copy(const Tensor &x, Format given, Theirs theirs) {
    const at::MemoryFormat format = given.value_or(at::MemoryFormat::Preserve);
    Reason refusal = pointwise_refusal({&x});
    if (refusal == NONE && !is_comparable(x.scalar_type()))
        refusal = DTYPES;
    if (refusal == NONE && !takes_always() && keeps_layout(x, format))
        refusal = NO_GAIN;
    return route(
        COPY, x, refusal,
        [&](Signature &signature) { sign_pointwise(signature.add(format), {&x}); },
        [&](const Device &device) {
            const Tensor out = at::empty_like(x, x.options(), format);
            return result_if(device.ran(COPY, {Lent(x), Lent(out)}), out);
        },
        theirs);
}

inline Tensor clone(Previous<Tensor(const Tensor &, Format)> &previous, const Tensor &x,
                    Format format) {
    return copy(x, format, [&] { return previous(x, format); });
}

using ToCopy = Tensor(const Tensor &, std::optional<at::ScalarType>, std::optional<at::Layout>,
                      std::optional<at::Device>, std::optional<bool>, bool, Format);

/* PyTorch's casts have rules of their own, so only `x.to(memory_format=...)` counts as a copy. */
inline Tensor to_copy(Previous<ToCopy> &previous, const Tensor &x,
                      std::optional<at::ScalarType> type, std::optional<at::Layout> layout,
                      std::optional<at::Device> place, std::optional<bool> pinned,
                      bool non_blocking, Format format) {
    const auto theirs = [&] {
        return previous(x, type, layout, place, pinned, non_blocking, format);
    };
    if (type.value_or(x.scalar_type()) != x.scalar_type() || !is_plain(x) ||
        layout.value_or(at::kStrided) != at::kStrided || place.value_or(x.device()) != x.device() ||
        pinned.value_or(false))
        return theirs();
    return copy(x, format, theirs);
}

} // namespace shim
