/* A gate stands in front of a Python kernel, and hands small calls straight to the kernel which
 * that one replaced. So they take no GIL, and cost a fraction of a microsecond more than before.
 * It knows no op: all that is decided about a large call is decided in Python. */
#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <atomic>
#include <optional>
#include <string>

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

enum Reason { SMALL, NO_GAIN, REASONS };

struct Gate {
    c10::OperatorHandle op;
    c10::DispatchKey key;
    c10::SafeKernelFunction original;
    std::optional<c10::SafeKernelFunction> python = std::nullopt;
    std::optional<c10::RegistrationHandleRAII> registration = std::nullopt;
    int64_t least = 0;
    bool reformats = false; /* as in _hook.py */
    std::atomic<uint64_t> kept[REASONS] = {};
};

/* Of a box that holds each tensor. Less than none if one is a wrapped number, which Python could
 * not hand back, or has no plain sizes. */
double elements_of(c10::ArrayRef<c10::IValue> args) {
    c10::SmallVector<int64_t, 8> inner_first;
    for (const c10::IValue &arg : args) {
        if (!arg.isTensor())
            continue;
        const c10::TensorImpl *tensor = arg.unsafeToTensorImpl();
        if (tensor->is_wrapped_number() || tensor->is_python_dispatch())
            return -1;
        const c10::IntArrayRef sizes = tensor->sizes();
        inner_first.resize(std::max(inner_first.size(), sizes.size()), 1);
        for (size_t back = 0; back < sizes.size(); back++)
            inner_first[back] = std::max(inner_first[back], sizes[sizes.size() - 1 - back]);
    }
    double elements = 1;
    for (const int64_t length : inner_first)
        elements *= static_cast<double>(length);
    return elements;
}

bool keeps_rows(c10::ArrayRef<c10::IValue> args) {
    const auto format =
        args.back().isNone() ? c10::MemoryFormat::Preserve : args.back().toMemoryFormat();
    return (format == c10::MemoryFormat::Preserve || format == c10::MemoryFormat::Contiguous) &&
           args.front().unsafeToTensorImpl()->is_contiguous();
}

class Kernel final : public c10::OperatorKernel {
  public:
    explicit Kernel(Gate *gate) : gate(gate), count(gate->op.schema().arguments().size()) {}

    void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet keys, c10::Stack *stack) {
        const c10::ArrayRef<c10::IValue> args = torch::jit::last(*stack, count);
        const bool small = elements_of(args) < static_cast<double>(gate->least);
        if (!small && !(gate->reformats && keeps_rows(args))) {
            gate->python->callBoxed(op, keys, stack);
            return;
        }
        gate->kept[small ? SMALL : NO_GAIN].fetch_add(1, std::memory_order_relaxed);
        gate->original.callBoxed(op, keys, stack);
    }

  private:
    Gate *gate;
    size_t count;
};

} // namespace

/* `name` is such as "aten::lt.Scalar". NULL if there is no such kernel. */
EXPORT Gate *opdock_gate_create(const char *name, const char *key_name) try {
    const std::string whole = name;
    const size_t dot = std::min(whole.find('.'), whole.size());
    const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow(
        whole.substr(0, dot).c_str(), name + std::min(dot + 1, whole.size()));
    const c10::DispatchKey key = c10::parseDispatchKey(key_name);
    return new Gate{op, key, op.getComputedKernelForDispatchKey(key)};
} catch (const std::exception &) {
    return nullptr;
}

EXPORT bool opdock_gate_stand(Gate *gate, int64_t least, bool reformats) try {
    gate->least = least;
    gate->reformats = reformats;
    gate->python.emplace(gate->op.getComputedKernelForDispatchKey(gate->key));
    gate->registration.emplace(c10::Dispatcher::singleton().registerImpl(
        gate->op.operator_name(), gate->key,
        c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(gate)), std::nullopt,
        nullptr, "opdock's shim"));
    return true;
} catch (const std::exception &) {
    return false;
}

EXPORT uint64_t opdock_gate_take_count(Gate *gate, Reason reason) {
    return gate->kept[reason].exchange(0, std::memory_order_relaxed);
}

EXPORT void opdock_gate_destroy(Gate *gate) {
    delete gate;
}
