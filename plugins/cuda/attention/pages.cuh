/* Page ids for the tensor-core kernels. An id is loaded a tile before its use, and is checked only
 * then, so that no thread waits for it. */
#pragma once

#include "raw_index.cuh"
#include "rows.cuh"

/* An entry's length, also before the previous kernel has ended: it does not stay in L1. */
DEVICE RawIndex load_length(const attention_args &args, int batch) {
    const opdock_attention_plan &plan = args.plan;
    return args.kv_len ? RawIndex::load(args.kv_len + batch * plan.kv_len.batch, plan.long_lengths)
                       : RawIndex{static_cast<uint32_t>(plan.keys), 0};
}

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
