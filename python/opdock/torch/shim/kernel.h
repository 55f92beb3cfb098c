/* Puts one kernel into PyTorch's dispatcher for good, in front of the one that was there.
 *
 * The dispatcher does not lock its table, so another thread may read an entry that is half written.
 * Any such mixture works, as both kernels are unboxed functions of one type that have no state. */
#pragma once

#include "state.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <cstring>
#include <string_view>

namespace shim {

/* The kernel that a call would have reached without the shim. */
template <class Function> struct Previous;

template <class Result, class... Args> struct Previous<Result(Args...)> {
    Result (*native)(Args...); /* PyTorch's own */
    std::atomic<c10::SafeKernelFunction *>
        foreign; /* another library's override of that, or null */
    c10::DispatchKeySet keys;

    Result operator()(Args... args) {
        if (const c10::SafeKernelFunction *kernel = foreign.load(std::memory_order_relaxed)) {
            c10::Stack stack = c10::impl::boxArgs<Args...>(args...);
            if (call_foreign(*kernel, stack)) {
                if constexpr (std::is_reference_v<Result>) /* an op in place */
                    return std::get<0>(std::tie(args...));
                else
                    return c10::impl::PopResult<Result>::call(stack);
            }
        }
        return native(std::forward<Args>(args)...);
    }

    /* False once that library has removed it, which only the message tells. */
    bool call_foreign(const c10::SafeKernelFunction &kernel, c10::Stack &stack) try {
        kernel.callBoxed(kernel.opHandle(), keys, &stack);
        return true;
    } catch (const c10::Error &error) {
        if (!strstr(error.what_without_backtrace(), "SafeKernelFunction has been invalidated"))
            throw;
        foreign = nullptr;
        return false;
    }
};

/* `replacement` takes the Previous, and then the operator's arguments. */
template <Op op, auto replacement> struct Kernel;

template <Op op, class Result, class... Args,
          Result (*replacement)(Previous<Result(Args...)> &, Args...)>
struct Kernel<op, replacement> {
    using Native = Result (*)(Args...);
    static inline Previous<Result(Args...)> on_cpu, on_cuda;

    static Result call(c10::DispatchKeySet keys, Args... args) {
        auto &previous = keys.has_backend(c10::BackendComponent::CUDABit) ? on_cuda : on_cpu;
        return is_on(op) ? replacement(previous, std::forward<Args>(args)...)
                         : previous(std::forward<Args>(args)...);
    }

    /* With no native kernel for CUDA, it is installed for the CPU alone. */
    static void install(const char *name, const char *overload, Native cpu, Native cuda) {
        const auto handle = c10::Dispatcher::singleton().findSchemaOrThrow(name, overload);
        remember(on_cpu, handle, c10::DispatchKey::CPU, cpu);
        register_for(handle, c10::DispatchKey::CPU);
        if (!cuda)
            return;
        remember(on_cuda, handle, c10::DispatchKey::CUDA, cuda);
        register_for(handle, c10::DispatchKey::CUDA);
    }

    /* The operator stays a composite, which export and the compilers can decompose. */
    static void install_composite(const char *name, const char *overload, Native native) {
        const auto handle = c10::Dispatcher::singleton().findSchemaOrThrow(name, overload);
        remember(on_cpu, handle, c10::DispatchKey::Undefined, native);
        remember(on_cuda, handle, c10::DispatchKey::Undefined, native);
        register_for(handle, c10::DispatchKey::CompositeImplicitAutograd);
    }

  private:
    static void remember(Previous<Result(Args...)> &previous, const c10::OperatorHandle &handle,
                         c10::DispatchKey key, Native native) {
        const c10::SafeKernelFunction present = handle.getComputedKernelForDispatchKey(key);
        previous.native = native;
        previous.keys = c10::DispatchKeySet(key);
        if (present.debug().find("ATen/Register") == std::string::npos)
            previous.foreign = new c10::SafeKernelFunction(present);
    }

    /* The registration is never destroyed. */
    static void register_for(const c10::OperatorHandle &handle, c10::DispatchKey key) {
        new c10::RegistrationHandleRAII(c10::Dispatcher::singleton().registerImpl(
            handle.operator_name(), key,
            c10::KernelFunction::makeFromUnboxedFunction(TORCH_FN(call)),
            c10::impl::CppSignature::make<Result(Args...)>(), nullptr, "opdock's shim"));
    }
};

} // namespace shim
