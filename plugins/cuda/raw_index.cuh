#pragma once

#include "common.cuh"

/* An i32 or an i64, as it was loaded. Even extending its sign would wait for the load. */
struct RawIndex {
    uint32_t low, high;

    /* What is read before the previous kernel has ended must not be CACHED in L1. */
    template <bool CACHED = false> static DEVICE RawIndex load(const char *at, bool is_long) {
        const auto *words = reinterpret_cast<const uint32_t *>(at);
        const auto word = [=](int i) { return CACHED ? words[i] : __ldcg(words + i); };
        return {word(0), is_long ? word(1) : 0};
    }
    DEVICE int64_t value(bool is_long) const {
        return is_long ? static_cast<int64_t>(uint64_t{high} << 32 | low)
                       : static_cast<int32_t>(low);
    }
    DEVICE bool operator==(const RawIndex &other) const {
        return low == other.low && high == other.high;
    }
};
