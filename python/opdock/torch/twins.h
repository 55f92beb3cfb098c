/* A twin does in C++ what the attempt of a hook does in Python, once that has checked and run a
 * call like this one. It gives no results if opdock refuses, and Python then finds out why. */
#ifndef OPDOCK_TORCH_TWINS_H
#define OPDOCK_TORCH_TWINS_H

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/ivalue.h>
#include <ATen/ops/_assert_async.h>
#include <ATen/ops/div.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <opdock/opdock.h>

#include <initializer_list>

namespace twins {

using Arguments = c10::ArrayRef<c10::IValue>;
using Results = c10::SmallVector<at::Tensor, 2>;

/* Filled in by _shim.py. */
struct Links {
    bool (*call)(void *op, opdock_place, const opdock_value *, uint32_t count, opdock_options *);
    int32_t (*cuda_stream)(int32_t device, void **stream);
    void *topk, *ge;
    const char *no_distribution;
};
inline Links links;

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

inline opdock_place place_of(const at::Tensor &tensor) {
    return tensor.is_cuda() ? opdock_place{OPDOCK_DL_CUDA, tensor.device().index()}
                            : opdock_place{OPDOCK_DL_CPU, 0};
}

/* Of a type that Python has taken. */
inline opdock_dtype dtype_of(at::ScalarType type) {
    const uint8_t code = type == at::kBool           ? +OPDOCK_DL_BOOL
                         : type == at::kBFloat16     ? +OPDOCK_DL_BFLOAT
                         : c10::isFloatingType(type) ? +OPDOCK_DL_FLOAT
                         : c10::isSignedType(type)   ? +OPDOCK_DL_INT
                                                     : +OPDOCK_DL_UINT;
    return {code, static_cast<uint8_t>(8 * c10::elementSize(type)), 1};
}

/* It stands for the tensor until the end of the expression. */
class Lent {
  public:
    explicit Lent(const at::Tensor &x)
        : tensor{.data = x.storage().data() ? const_cast<void *>(x.const_data_ptr()) : nullptr,
                 .device = place_of(x),
                 .ndim = static_cast<int32_t>(x.dim()),
                 .dtype = dtype_of(x.scalar_type()),
                 .shape = x.sizes().data(),
                 .strides = x.strides().data(),
                 .byte_offset = 0} {}

    operator opdock_value() const {
        return opdock_tensor_value(&tensor);
    }

  private:
    opdock_tensor tensor;
};

inline bool call(void *op, const at::Tensor &lead, std::initializer_list<opdock_value> args) {
    Scratch scratch{lead.device()};
    const opdock_allocator allocator{sizeof allocator, &scratch, Scratch::allocate,
                                     Scratch::release};
    opdock_options options{};
    options.size = sizeof options;
    options.allocator = &allocator;
    if (lead.is_cuda() && links.cuda_stream(lead.device().index(), &options.stream) != 0)
        return false;
    return links.call(op, place_of(lead), args.begin(), static_cast<uint32_t>(args.size()),
                      &options);
}

inline Results best(const at::Tensor &x, int64_t k, int64_t dim, bool largest, bool sorted) {
    at::DimVector shape(x.sizes());
    shape[c10::maybe_wrap_dim(dim, x.dim(), false)] = k;
    const at::Tensor values = at::empty(shape, x.options());
    const at::Tensor indices = at::empty(shape, x.options().dtype(at::kLong));
    const bool ran =
        call(links.topk, x,
             {Lent(x), opdock_int_value(k), opdock_int_value(dim), opdock_bool_value(largest),
              opdock_bool_value(sorted), opdock_value{}, Lent(values), Lent(indices)});
    return ran ? Results{values, indices} : Results{};
}

/* Of _topk in _selection.py. */
inline Results topk(Arguments args) {
    return best(args[0].toTensor(), args[1].toInt(), args[2].toInt(), args[3].toBool(),
                args[4].toBool());
}

/* Of _draw in _sampling.py. */
inline Results draw(Arguments args, at::ScalarType variates_dtype) {
    const at::AutoDispatchBelowADInplaceOrView no_gradient;
    const at::Tensor &p = args[0].toTensor();
    const at::Tensor shares = p.log().softmax(-1);
    const at::Tensor numbers = at::empty(p.sizes(), p.options().dtype(at::kBool));
    if (!call(links.ge, p, {Lent(shares), opdock_int_value(0), Lent(numbers)}))
        return {};
    const at::Tensor valid = numbers.all();
    if (p.is_cpu() && !valid.is_nonzero())
        return {};
    at::_assert_async(valid, links.no_distribution);
    at::Tensor ratios = at::empty_like(p, p.options().dtype(variates_dtype));
    at::div_out(ratios, p, ratios.exponential_(1, args[3].toOptional<at::Generator>()));
    const Results drawn = best(ratios, args[1].toInt(), -1, true, true);
    return drawn.empty() ? Results{} : Results{drawn[1]};
}

/* As Twin in _hook.py numbers them. */
constexpr Results (*ALL[])(Arguments) = {
    topk,
    [](Arguments args) { return draw(args, args[0].toTensor().scalar_type()); },
    [](Arguments args) { return draw(args, at::kFloat); },
};

} // namespace twins

#endif
