/* The kernels that stand in for PyTorch's, and what _shim.py calls. It is built on the user's
 * machine, as one translation unit, since PyTorch's C++ interface changes with each release.
 *
 * A call passes from kernel.h to its op's rules, and then to route.h, which looks up its
 * signature.h in verdicts.h, or runs a trial.h. engine.h calls opdock. None of it runs Python. */
#include "attention.h"
#include "layers.h"
#include "pointwise.h"
#include "sampling.h"
#include "selection.h"

#include <ATen/ops/_softmax_cpu_dispatch.h>
#include <ATen/ops/_to_copy_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/argsort_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/clone_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/eq_cpu_dispatch.h>
#include <ATen/ops/ge_cpu_dispatch.h>
#include <ATen/ops/gt_cpu_dispatch.h>
#include <ATen/ops/layer_norm_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/le_cpu_dispatch.h>
#include <ATen/ops/lerp_cpu_dispatch.h>
#include <ATen/ops/linear_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/lt_cpu_dispatch.h>
#include <ATen/ops/multinomial_cpu_dispatch.h>
#include <ATen/ops/ne_cpu_dispatch.h>
#include <ATen/ops/rms_norm_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/scaled_dot_product_attention_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/sort_cpu_dispatch.h>
#include <ATen/ops/topk_cpu_dispatch.h>
#include <torch/library.h>

#if SHIM_CUDA
#include <ATen/ops/eq_cuda_dispatch.h>
#include <ATen/ops/ge_cuda_dispatch.h>
#include <ATen/ops/gt_cuda_dispatch.h>
#include <ATen/ops/le_cuda_dispatch.h>
#include <ATen/ops/lerp_cuda_dispatch.h>
#include <ATen/ops/lt_cuda_dispatch.h>
#include <ATen/ops/multinomial_cuda_dispatch.h>
#include <ATen/ops/ne_cuda_dispatch.h>
#include <ATen/ops/sort_cuda_dispatch.h>
#include <ATen/ops/topk_cuda_dispatch.h>
#define IF_CUDA(function) function
#else
#define IF_CUDA(function) nullptr
#endif

#define NATIVES(name) at::cpu::name, IF_CUDA(at::cuda::name)
#define ON_BOTH(function) function, IF_CUDA(function)
#define EXPORT extern "C" __attribute__((visibility("default")))

namespace shim {
namespace {

#define INSTALL_COMPARISON(op, name)                                                               \
    Kernel<op, compare<op>>::install("aten::" #name, "Tensor", NATIVES(name));                     \
    Kernel<op, compare_with_number<op>>::install("aten::" #name, "Scalar", NATIVES(name))

void install_kernels() {
    namespace any_device = at::compositeexplicitautograd;
    namespace composite = at::compositeimplicitautograd;
    INSTALL_COMPARISON(LT, lt);
    INSTALL_COMPARISON(LE, le);
    INSTALL_COMPARISON(GT, gt);
    INSTALL_COMPARISON(GE, ge);
    INSTALL_COMPARISON(EQ, eq);
    INSTALL_COMPARISON(NE, ne);
    Kernel<LERP, lerp<Tensor>>::install("aten::lerp", "Tensor", NATIVES(lerp));
    Kernel<LERP, lerp<Scalar>>::install("aten::lerp", "Scalar", NATIVES(lerp));
    Kernel<LERP, lerp_in_place<Tensor>>::install("aten::lerp_", "Tensor", NATIVES(lerp_));
    Kernel<LERP, lerp_in_place<Scalar>>::install("aten::lerp_", "Scalar", NATIVES(lerp_));
    Kernel<COPY, clone>::install("aten::clone", "", ON_BOTH(any_device::clone));
    Kernel<COPY, to_copy>::install("aten::_to_copy", "", ON_BOTH(any_device::_to_copy));
    Kernel<TOPK, topk>::install("aten::topk", "", NATIVES(topk));
    Kernel<SORT, sort>::install("aten::sort", "stable", NATIVES(sort));
    Kernel<ARGSORT, argsort>::install_composite("aten::argsort", "", composite::argsort);
    Kernel<ARGSORT, argsort_stable>::install_composite("aten::argsort", "stable",
                                                       composite::argsort);
    Kernel<MULTINOMIAL, multinomial>::install("aten::multinomial", "", NATIVES(multinomial_symint));
    Kernel<ATTENTION, attention>::install_composite("aten::scaled_dot_product_attention", "",
                                                    composite::scaled_dot_product_attention);
    Kernel<SOFTMAX, softmax>::install("aten::_softmax", "", at::cpu::_softmax, nullptr);
    Kernel<LAYERNORM, layer_norm>::install_composite("aten::layer_norm", "",
                                                     composite::layer_norm_symint);
    Kernel<RMSNORM, rms_norm>::install_composite("aten::rms_norm", "", composite::rms_norm_symint);
    Kernel<LINEAR, linear>::install_composite("aten::linear", "", composite::linear);
}

/* The library is never destroyed. */
void define_compiled_attention() {
    auto *library =
        new torch::Library(torch::Library::DEF, "opdock_shim", std::nullopt, __FILE__, __LINE__);
    library->def("attention(Tensor q, Tensor k, Tensor v, Tensor? mask, bool causal, float? scale, "
                 "int backend) -> Tensor");
    library->impl("attention", c10::DispatchKey::CompositeExplicitAutograd,
                  TORCH_FN(compiled_attention));
}

/* PyTorch warns of any override. */
struct Silence : c10::WarningHandler {
    void process(const c10::Warning &) override {}
};

const char *install(const Links &given) try {
    links = given;
    links.verdicts_prefix = strdup(given.verdicts_prefix);
    for (int op = 0; op < OPS; op++)
        if (op != MULTINOMIAL &&
            links.api->op_find(links.context, OP_NAMES[op], &op_handles[op]) != OPDOCK_OK)
            return strdup(links.api->last_error());
    Silence silence;
    const c10::WarningUtils::WarningHandlerGuard quiet(&silence);
    install_kernels();
    define_compiled_attention();
    return nullptr;
} catch (const c10::Error &error) {
    return strdup(error.what_without_backtrace());
}

} // namespace
} // namespace shim

/* Returns NULL, or what went wrong. A second call changes nothing. */
EXPORT const char *opdock_shim_install(const shim::Links *links) {
    static const char *const problem = shim::install(*links);
    return problem;
}

EXPORT void opdock_shim_switch(uint32_t switches) {
    shim::switches = switches;
}

/* NULL past the last. */
EXPORT const char *opdock_shim_reason(int reason) {
    return reason < shim::REASONS ? shim::reason_texts[reason].load() : nullptr;
}

/* Moves the counts since the last time to `taken`, which has a row of reasons for each op. */
EXPORT void opdock_shim_take_counts(uint64_t (*taken)[shim::REASONS]) {
    for (int op = 0; op < shim::OPS; op++)
        for (int reason = 0; reason < shim::REASONS; reason++)
            taken[op][reason] = shim::counts[op][reason].exchange(0, std::memory_order_relaxed);
}
