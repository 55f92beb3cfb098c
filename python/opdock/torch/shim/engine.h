/* Calls opdock on PyTorch's tensors, with its stream and its allocator. */
#pragma once

#include "cuda.h"
#include "signature.h"
#include "state.h"
#include "verdicts.h"

#include <ATen/ops/empty.h>
#include <opdock/opdock.h>

#include <cstring>
#include <initializer_list>
#include <memory>

namespace shim {

/* From _shim.py. The context is never closed. */
struct Links {
    const opdock_api *api;
    opdock_context *context;
    /* opdock_call, under the `opdock.flags` of the calling thread or task. */
    opdock_status (*call)(void *engine, opdock_device *, const opdock_op *, const opdock_value *,
                          uint32_t count, opdock_options *);
    void *engine;
    const char *verdicts_prefix; /* of the paths of their files, or "" */
};
inline Links links;
inline const opdock_op *op_handles[OPS];

/* Whether it is a strided tensor on the CPU or CUDA with elements, which are what its memory holds.
 * Any further dispatch key means a subclass, a transform, or a view that is lazily negated. */
inline bool is_plain(const at::Tensor &x) {
    using Key = c10::DispatchKey;
    constexpr c10::DispatchKeySet plain({Key::CPU, Key::CUDA, Key::AutogradCPU, Key::AutogradCUDA,
                                         Key::ADInplaceOrView, Key::AutocastCPU,
                                         Key::AutocastCUDA});
    const c10::TensorImpl *impl = x.unsafeGetTensorImpl();
    return !(x.key_set().raw_repr() & ~plain.raw_repr()) && impl->has_storage() && impl->numel() &&
           impl->storage().nbytes() && !impl->is_wrapped_number();
}

inline bool is_plain_beside(const at::Tensor &x, const at::Tensor &lead) {
    return is_plain(x) && x.device() == lead.device();
}

inline bool is_float(at::ScalarType type) {
    return type == at::kHalf || type == at::kBFloat16 || type == at::kFloat || type == at::kDouble;
}

/* PyTorch has few kernels for the wider unsigned types, and its errors are to hold. */
inline bool is_integer(at::ScalarType type) {
    return type == at::kByte || type == at::kChar || type == at::kShort || type == at::kInt ||
           type == at::kLong;
}

inline bool is_number(at::ScalarType type) {
    return is_float(type) || is_integer(type);
}

/* An argument that stands for a tensor until the end of the expression. */
class Lent {
  public:
    explicit Lent(const at::Tensor &x) {
        if (!x.defined())
            return;
        const at::ScalarType type = x.scalar_type();
        const uint8_t code = type == at::kBool       ? +OPDOCK_DL_BOOL
                             : type == at::kBFloat16 ? +OPDOCK_DL_BFLOAT
                             : type == at::kByte     ? +OPDOCK_DL_UINT
                             : is_float(type)        ? +OPDOCK_DL_FLOAT
                                                     : +OPDOCK_DL_INT;
        tensor = {.data = const_cast<void *>(x.const_data_ptr()),
                  .device = x.is_cuda() ? opdock_place{OPDOCK_DL_CUDA, x.device().index()}
                                        : opdock_place{OPDOCK_DL_CPU, 0},
                  .ndim = static_cast<int32_t>(x.dim()),
                  .dtype = {code, static_cast<uint8_t>(8 * x.element_size()), 1},
                  .shape = x.sizes().data(),
                  .strides = x.strides().data(),
                  .byte_offset = 0};
    }

    /* Absent, for an undefined tensor. */
    operator opdock_value() const {
        return opdock_tensor_value(tensor.dtype.lanes ? &tensor : nullptr);
    }

  private:
    opdock_tensor tensor = {};
};

/* From PyTorch's allocator, which is ordered on the current stream and can serve a graph. */
struct Scratch {
    static constexpr size_t ALIGNMENT = 256;
    at::Device device;
    at::Tensor memory = {};

    static void *allocate(void *user, size_t bytes, void *) try {
        auto *scratch = static_cast<Scratch *>(user);
        if (bytes > INT64_MAX - ALIGNMENT)
            return nullptr;
        scratch->memory = at::empty(static_cast<int64_t>(bytes + ALIGNMENT),
                                    at::TensorOptions(scratch->device).dtype(at::kByte));
        auto *first = static_cast<char *>(scratch->memory.data_ptr());
        return first + -reinterpret_cast<uintptr_t>(first) % ALIGNMENT;
    } catch (const std::exception &) {
        return nullptr;
    }

    static void release(void *user, void *, size_t, void *) {
        static_cast<Scratch *>(user)->memory.reset();
    }
};

struct Device {
    const at::Device place;
    opdock_device *const handle; /* null if it did not open */
    Verdicts verdicts;

    /* A trial runs without the thread's flags, since its verdict holds for every thread. */
    opdock_status call(Op op, std::initializer_list<opdock_value> args) const {
        Scratch scratch{place};
        const opdock_allocator allocator{sizeof allocator, &scratch, Scratch::allocate,
                                         Scratch::release};
        opdock_options options{};
        options.size = sizeof options;
        options.stream = current_stream(place);
        options.allocator = &allocator;
        const auto given = static_cast<uint32_t>(args.size());
        return in_trial ? links.api->call(handle, op_handles[op], args.begin(), given, &options)
                        : links.call(links.engine, handle, op_handles[op], args.begin(), given,
                                     &options);
    }

    bool ran(Op op, std::initializer_list<opdock_value> args) const {
        return call(op, args) == OPDOCK_OK;
    }
};

inline std::unique_ptr<Device> open_device(at::Device place) {
    const RelaxedCapture relaxed(place);
    opdock_device *handle = nullptr;
    std::string path;
    if (links.api->device_open(links.context, place.str().c_str(), &handle) != OPDOCK_OK) {
        reason_texts[NO_DEVICE] = strdup(links.api->last_error());
    } else if (*links.verdicts_prefix) {
        const opdock_device_info *info = links.api->device_describe(handle);
        char model[17];
        snprintf(model, sizeof model, "%016" PRIx64, Signature().add_text(info->model).value());
        path = c10::str(links.verdicts_prefix, "-", info->kind, "-", model, ".txt");
    }
    return std::unique_ptr<Device>(new Device{place, handle, Verdicts(path)});
}

/* Opens it at first use. */
inline Device &device_at(at::Device place) {
    static std::atomic<Device *>
        devices[1 + 128]; /* the CPU, and then as many as an index counts */
    std::atomic<Device *> &slot = devices[place.is_cpu() ? 0 : 1 + place.index()];
    Device *device = slot.load(std::memory_order_acquire);
    if (device)
        return *device;
    std::unique_ptr<Device> opened = open_device(place);
    return slot.compare_exchange_strong(device, opened.get()) ? *opened.release() : *device;
}

} // namespace shim
