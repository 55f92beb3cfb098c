/* Page ids for the tensor-core kernels. An id is loaded a tile before its use, and is checked only
 * then, so that no thread waits for it. */
#pragma once

#include "rows.cuh"

/* An i32 or an i64, as it was loaded. Even extending its sign would wait for the load. */
struct RawIndex {
    uint32_t low, high;

    static DEVICE RawIndex load(const char *at, bool is_long) {
        const auto *words = reinterpret_cast<const uint32_t *>(at);
        return {__ldcg(words), is_long ? __ldcg(words + 1) : 0};
    }
    DEVICE int64_t value(bool is_long) const {
        return is_long ? static_cast<int64_t>(uint64_t{high} << 32 | low)
                       : static_cast<int32_t>(low);
    }
    DEVICE bool operator==(const RawIndex &other) const {
        return low == other.low && high == other.high;
    }
};

DEVICE int row_in_page(const attention_args &args, uint32_t key) {
    return key - quotient(key, args.by_page_size) * static_cast<uint32_t>(args.plan.page_size);
}

/* For any key. It does not depend on the entry's length, so both are loaded at once. */
DEVICE RawIndex load_page_id(const attention_args &args, int batch, uint32_t key) {
    const opdock_attention_plan &plan = args.plan;
    if (key >= static_cast<uint32_t>(plan.keys))
        return {};
    return RawIndex::load(args.page_table + batch * plan.page_table.batch +
                              quotient(key, args.by_page_size) * plan.page_table.column,
                          plan.long_pages);
}

/* Returns -1 for a page that is not in the pool. */
DEVICE int checked_page(const attention_args &args, RawIndex id) {
    const bool in_pool =
        (uint64_t{id.high} << 32 | id.low) < static_cast<uint64_t>(args.plan.pool_pages);
    return in_pool ? static_cast<int>(id.low) : -1;
}
