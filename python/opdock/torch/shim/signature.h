/* A hash of all that the speed of a call depends on. Calls with the same signature share a verdict.
 *
 * Lengths count only to within a quarter, so that a cache which grows by a key at each step is
 * measured four times as it doubles. */
#pragma once

#include <ATen/core/Tensor.h>

#include <bit>
#include <string_view>

namespace shim {

class Signature {
  public:
    template <class... Words> Signature &add(Words... words) {
        (mix(static_cast<uint64_t>(words)), ...);
        return *this;
    }

    Signature &add_text(std::string_view text) {
        for (const char letter : text)
            add(letter);
        return *this;
    }

    Signature &add_length(int64_t length) {
        return add(range_of(length));
    }

    /* Its dtype and shape, the order of its axes in memory, its gaps, and its alignment. A stride
     * that is a multiple of `clash_bytes` is told apart too. */
    Signature &add_tensor(const at::Tensor &x, int64_t clash_bytes = 1) {
        const c10::IntArrayRef sizes = x.sizes();
        const c10::IntArrayRef strides = x.strides();
        const int64_t element = x.element_size();
        const bool row_major = x.is_contiguous(); /* which spares a short call most of this */
        int64_t offsets = x.storage_offset();
        for (size_t axis = 0; axis < sizes.size(); axis++) {
            const int64_t stride = sizes[axis] == 1 ? 0 : strides[axis];
            uint64_t place = stride < 2 ? stride : 2;
            for (size_t other = 0; !row_major && other < sizes.size(); other++)
                place += sizes[other] > 1 && strides[other] < stride;
            offsets |= stride == 1 ? 0 : stride;
            add(range_of(sizes[axis]) << 9 | place << 1 | !(stride * element & (clash_bytes - 1)));
        }
        const bool aligned = offsets * element % 16 == 0;
        const int density = row_major ? 2 : x.is_non_overlapping_and_dense();
        return add(static_cast<int>(x.scalar_type()) << 3 | density << 1 | aligned);
    }

    uint64_t value() const {
        return hash;
    }

  private:
    /* A range ends at a round number, as kernels' limits do. */
    static uint64_t range_of(int64_t length) {
        const auto last = static_cast<uint64_t>(length - 1);
        const int dropped = static_cast<int>(std::bit_width(last >> 3));
        return last >> dropped << dropped;
    }

    void mix(uint64_t word) {
        hash = (std::rotl(hash, 23) + word + 1) * 0x9e3779b97f4a7c15;
    }

    uint64_t hash = 0;
};

} // namespace shim
