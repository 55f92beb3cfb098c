/* A gate stands in front of a Python kernel, and remembers that kernel's verdict on each kind of
 * call. It hands those that are small or did not gain straight to the kernel which was replaced,
 * at a cost of about a microsecond, and those that did gain to a twin, if the op has one. */
#include "twins.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <atomic>
#include <optional>
#include <string>

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

enum Verdict { SMALL, NO_GAIN, CASTS, FIRST_TWIN, VERDICTS = 8 };
static_assert(FIRST_TWIN + std::size(twins::ALL) <= VERDICTS);
constexpr size_t SLOTS = 251;

struct Gate {
    c10::OperatorHandle op;
    c10::DispatchKey key;
    c10::SafeKernelFunction original;
    std::optional<c10::SafeKernelFunction> python = std::nullopt;
    std::optional<c10::RegistrationHandleRAII> registration = std::nullopt;
    int64_t least = 0;
    std::atomic<uint64_t> known[SLOTS] = {}; /* each a signature plus a verdict */
    std::atomic<uint64_t> kept[VERDICTS] = {};
};

/* Of a box that holds each tensor. Less than none if one is a wrapped number, which Python could
 * not hand back, or has no plain sizes and strides. */
double elements_of(c10::ArrayRef<c10::IValue> args) {
    c10::SmallVector<int64_t, 8> inner_first;
    for (const c10::IValue &arg : args) {
        if (!arg.isTensor())
            continue;
        const c10::TensorImpl *tensor = arg.unsafeToTensorImpl();
        if (tensor->is_wrapped_number() || tensor->is_python_dispatch() ||
            tensor->layout() != c10::kStrided || arg.toTensor().is_nested())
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

/* Of all that a verdict depends on. Its lowest bits are left for that. */
uint64_t signature_of(c10::ArrayRef<c10::IValue> args) {
    uint64_t hash = 0;
    const auto add = [&hash](int64_t word) {
        hash = (hash + static_cast<uint64_t>(word) + 1) * 0x9e3779b97f4a7c15;
        hash ^= hash >> 29;
    };
    for (const c10::IValue &arg : args) {
        if (!arg.isTensor()) {
            add(arg.isInt()      ? arg.toInt()
                : arg.isBool()   ? arg.toBool()
                : arg.isDevice() ? static_cast<int64_t>(arg.toDevice().type())
                                 : -1);
            continue;
        }
        const c10::TensorImpl *tensor = arg.unsafeToTensorImpl();
        add(static_cast<int64_t>(arg.toTensor().scalar_type()));
        add(static_cast<int64_t>(tensor->key_set().raw_repr()));
        add(tensor->storage_offset() % 16);
        for (int64_t axis = 0; axis < tensor->dim(); axis++) {
            add(tensor->sizes()[axis]);
            add(tensor->strides()[axis]);
        }
    }
    return hash / VERDICTS * VERDICTS;
}

thread_local uint64_t in_python; /* the signature of the call that this thread has sent there */

class Kernel final : public c10::OperatorKernel {
  public:
    explicit Kernel(Gate *gate) : gate(gate), count(gate->op.schema().arguments().size()) {}

    void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet keys, c10::Stack *stack) {
        const c10::ArrayRef<c10::IValue> args = torch::jit::last(*stack, count);
        uint64_t signature = 0;
        uint64_t verdict = SMALL;
        if (elements_of(args) >= static_cast<double>(gate->least)) {
            signature = signature_of(args);
            verdict = gate->known[signature % SLOTS].load(std::memory_order_relaxed) ^ signature;
        }
        if (verdict < FIRST_TWIN) {
            gate->kept[verdict].fetch_add(1, std::memory_order_relaxed);
            gate->original.callBoxed(op, keys, stack);
        } else if (verdict >= VERDICTS || !run_twin(verdict, *stack)) {
            const auto outer = c10::make_scope_exit([was = in_python] { in_python = was; });
            in_python = signature;
            gate->python->callBoxed(op, keys, stack);
        }
    }

  private:
    bool run_twin(uint64_t verdict, c10::Stack &stack) {
        twins::Results results = twins::ALL[verdict - FIRST_TWIN](torch::jit::last(stack, count));
        if (results.empty())
            return false;
        torch::jit::drop(stack, count);
        std::move(results.begin(), results.end(), std::back_inserter(stack));
        gate->kept[verdict].fetch_add(1, std::memory_order_relaxed);
        return true;
    }

    Gate *gate;
    size_t count;
};

} // namespace

EXPORT void opdock_gate_link(twins::Links links) {
    twins::links = links;
}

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

EXPORT bool opdock_gate_stand(Gate *gate, int64_t least) try {
    gate->least = least;
    gate->python.emplace(gate->op.getComputedKernelForDispatchKey(gate->key));
    gate->registration.emplace(c10::Dispatcher::singleton().registerImpl(
        gate->op.operator_name(), gate->key,
        c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(gate)), std::nullopt,
        nullptr, "opdock's shim"));
    return true;
} catch (const std::exception &) {
    return false;
}

/* For Python to call, of the call that it has been sent. */
EXPORT void opdock_gate_remember(Gate *gate, Verdict verdict) {
    gate->known[in_python % SLOTS].store(in_python + verdict, std::memory_order_relaxed);
}

EXPORT uint64_t opdock_gate_take_count(Gate *gate, Verdict verdict) {
    return gate->kept[verdict].exchange(0, std::memory_order_relaxed);
}

EXPORT void opdock_gate_destroy(Gate *gate) {
    delete gate;
}
