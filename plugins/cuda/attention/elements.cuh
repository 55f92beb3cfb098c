/* Elements whose type is known only at run time. They are loaded as bits and converted later, so
 * that a thread's loads are on their way together, and each step branches on the type once. */
#pragma once

#include "fp8.cuh"

/* Real is float or double, and holds any of the types that the call has. */
template <class Real, int COUNT> struct Elements {
    std::conditional_t<sizeof(Real) == 8, uint64_t, uint32_t> bits[COUNT];

    /* Element i is at address(i) if exists(i), and is otherwise 0. */
    template <class Exists, class Address>
    DEVICE void load(opdock_type type, Exists exists, Address address) {
        const auto load_as = [&](auto sized) {
            EACH (i, COUNT)
                bits[i] = exists(i) ? load_at<decltype(sized)>(address(i)) : 0;
        };
        if (type == OPDOCK_F32)
            load_as(uint32_t{});
        else if (type == OPDOCK_F16 || type == OPDOCK_BF16)
            load_as(uint16_t{});
        else if (type != OPDOCK_F64)
            load_as(uint8_t{});
        else if constexpr (sizeof(Real) == 8)
            load_as(uint64_t{});
    }

    /* Calls take(i, number) for each. */
    template <class Take> DEVICE void convert(opdock_type type, Take take) const {
        const auto convert_from = [&](auto element) {
            using T = decltype(element);
            EACH (i, COUNT)
                take(i, static_cast<Real>(static_cast<RealFor<T>>(from_bits<T>(bits[i]))));
        };
        if (type == OPDOCK_F32)
            convert_from(float{});
        else if (type == OPDOCK_F16)
            convert_from(__half{});
        else if (type == OPDOCK_BF16)
            convert_from(__nv_bfloat16{});
        else if (type != OPDOCK_F64)
            EACH (i, COUNT)
                take(i, static_cast<float>(from_fp8(static_cast<uint8_t>(bits[i]), type)));
        else if constexpr (sizeof(Real) == 8)
            convert_from(double{});
    }
};
