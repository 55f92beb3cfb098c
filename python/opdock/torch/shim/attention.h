/* Stands in for scaled_dot_product_attention where no gradient is needed, and for its backends in
 * graphs that inductor has compiled. */
#pragma once

#include "kernel.h"
#include "route.h"

#include <ATen/SDPBackend.h>
#include <ATen/ops/_fused_sdp_choice.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention.h>
#include <ATen/ops/_scaled_dot_product_efficient_attention.h>
#include <ATen/ops/_scaled_dot_product_flash_attention.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/empty_permuted.h>

namespace shim {

using at::SDPBackend;
using at::Tensor;
using Mask = std::optional<Tensor>;

struct Attention {
    enum { BATCH, HEADS, LENGTH, FEATURES, RANK };
    const Tensor &q, &k, &v;
    const Tensor mask; /* may be undefined */
    const bool causal;
    const std::optional<double> scale;

    Reason refusal() const {
        for (const Tensor *x : {&q, &k, &v, &mask}) {
            if (x == &mask && !mask.defined())
                continue;
            if (!is_plain_beside(*x, q))
                return UNUSUAL;
            if ((x->requires_grad() && c10::GradMode::is_enabled()) || x->_fw_grad(0).defined())
                return GRADIENT;
            if (x == &mask ? causal || mask.dim() < 2 : x->dim() != RANK)
                return REFUSED;
            if (x->scalar_type() != q.scalar_type() &&
                (x != &mask || x->scalar_type() != at::kBool))
                return DTYPES;
        }
        if (q.is_cuda() && (q.size(FEATURES) | v.size(FEATURES)) % 8)
            return REFUSED; /* PyTorch pads these, and slices its result */
        if (q.is_cuda() && q.size(FEATURES) != v.size(FEATURES) &&
            std::ranges::count(q.strides(), 0))
            return REFUSED; /* its releases lay that result out differently */
        return is_float(q.scalar_type()) ? NONE : DTYPES;
    }

    void sign(Signature &signature) const {
        signature.add_tensor(q).add_tensor(k).add_tensor(v);
        signature.add(q.size(FEATURES), v.size(FEATURES), causal, q.size(LENGTH) == k.size(LENGTH));
        if (mask.defined())
            signature.add_tensor(mask);
    }

    /* Each of PyTorch's backends lays its result out in its own way. */
    Tensor empty_result(SDPBackend backend) const {
        const std::array shape{q.size(BATCH), q.size(HEADS), q.size(LENGTH), v.size(FEATURES)};
        std::array<int64_t, RANK> outer_first{BATCH, HEADS, LENGTH, FEATURES};
        if (backend == SDPBackend::efficient_attention) {
            std::swap(outer_first[HEADS], outer_first[LENGTH]);
        } else if (backend == SDPBackend::flash_attention && q.is_cuda()) {
            return at::empty_like(q.transpose(HEADS, LENGTH)).transpose(HEADS, LENGTH);
        } else if (backend != SDPBackend::math) {
            if (v.size(FEATURES) == q.size(FEATURES))
                return at::empty_like(q);
            std::ranges::sort(outer_first, std::greater(),
                              [&](int64_t axis) { return std::pair(q.stride(axis), axis); });
        }
        return at::empty_permuted(shape, outer_first, q.options());
    }

    std::optional<Tensor> run(const Device &device, SDPBackend backend) const {
        const at::AutoDispatchBelowADInplaceOrView unrecorded;
        const Tensor out = empty_result(backend);
        const opdock_value factor = scale ? opdock_float_value(*scale) : opdock_value{};
        return result_if(
            device.ran(ATTENTION, {Lent(q), Lent(k), Lent(v), Lent(mask), opdock_bool_value(causal),
                                   factor, opdock_value{}, Lent(out)}),
            out);
    }
};

/* A bit for each fused backend that torch.nn.attention.sdpa_kernel allows. */
inline unsigned allowed_backends(const Tensor &q) {
    const at::Context &context = at::globalContext();
    const unsigned cuda_only = context.userEnabledMemEfficientSDP() | context.userEnabledCuDNNSDP()
                                                                          << 1;
    return context.userEnabledFlashSDP() | (q.is_cuda() ? cuda_only << 1 : 0);
}

using Attend = Tensor(const Tensor &, const Tensor &, const Tensor &, const Mask &, double, bool,
                      std::optional<double>, bool);

inline Tensor attention(Previous<Attend> &previous, const Tensor &q, const Tensor &k,
                        const Tensor &v, const Mask &mask, double dropout, bool causal,
                        std::optional<double> scale, bool grouped) {
    const Attention call{q, k, v, mask.value_or(Tensor()), causal, scale};
    Reason refusal = dropout != 0 ? DROPOUT : call.refusal();
    if (refusal == NONE && !grouped && q.size(call.HEADS) != k.size(call.HEADS))
        refusal = REFUSED;
    if (refusal == NONE && !allowed_backends(q))
        refusal = MATH_BACKEND;
    return route(
        ATTENTION, q, refusal,
        [&](Signature &signature) { call.sign(signature.add(allowed_backends(q))); },
        [&](const Device &device) {
            const int64_t backend = at::_fused_sdp_choice(q, k, v, mask, 0, causal, scale, grouped);
            return call.run(device, static_cast<SDPBackend>(backend));
        },
        [&] { return previous(q, k, v, mask, dropout, causal, scale, grouped); });
}

/* What _inductor.py puts in the place of a backend's op whose log-sum-exp is unused. It is routed
 * when it runs, so the graph serves any shape, and is PyTorch's own after disable(). */
inline Tensor compiled_attention(const Tensor &q, const Tensor &k, const Tensor &v,
                                 const Mask &mask, bool causal, std::optional<double> scale,
                                 int64_t chosen) {
    const auto backend = static_cast<SDPBackend>(chosen);
    const auto theirs = [&] {
        if (q.is_cpu())
            return std::get<0>(
                at::_scaled_dot_product_flash_attention_for_cpu(q, k, v, 0, causal, mask, scale));
        if (backend == SDPBackend::flash_attention)
            return std::get<0>(
                at::_scaled_dot_product_flash_attention(q, k, v, 0, causal, false, scale));
        if (backend == SDPBackend::efficient_attention)
            return std::get<0>(at::_scaled_dot_product_efficient_attention(q, k, v, mask, false, 0,
                                                                           causal, scale));
        return std::get<0>(
            at::_scaled_dot_product_cudnn_attention(q, k, v, mask, false, 0, causal, false, scale));
    };
    if (!is_on(ATTENTION))
        return theirs();
    const Attention call{q, k, v, mask.value_or(Tensor()), causal, scale};
    Reason refusal = call.refusal();
    if (refusal == NONE && causal && q.is_cuda() && backend == SDPBackend::flash_attention &&
        q.size(call.LENGTH) != k.size(call.LENGTH))
        refusal = REFUSED; /* its mask starts from the other corner */
    return route(
        ATTENTION, q, refusal, [&](Signature &signature) { call.sign(signature.add(-1, backend)); },
        [&](const Device &device) { return call.run(device, backend); }, theirs);
}

} // namespace shim
