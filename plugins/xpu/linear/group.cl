/* Orders the tokens of a call with ids by their matrices, so that each block of `order` needs one.
 * The ids out of range count as one more matrix. One work-group does it all.
 *
 * Atomics decide a token's place, which may vary, but its sums are the same in every place. */
DEVICE uint bucket_of(const struct linear_args *all, global const char *ids, uint token) {
    const long id = id_of(all, ids, token);
    return id < 0 ? all->experts : id;
}

KERNEL group(global uint *order, global const char *ids, const struct linear_args all) {
    local uint taken;
    const uint own = get_local_id(0), places = all.token_blocks.length * all.block_tokens;
    global uint *next = order + places; /* each bucket's size, and then its next free place */
    if (own == 0)
        taken = 0;
    for (uint place = own; place <= places + all.experts; place += GROUP)
        order[place] = place < places ? NO_TOKEN : 0;
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    for (uint token = own; token < all.tokens.count; token += GROUP)
        atomic_inc(&next[bucket_of(&all, ids, token)]);
    barrier(CLK_GLOBAL_MEM_FENCE);
    for (uint bucket = own; bucket <= all.experts; bucket += GROUP) {
        const uint blocks = (next[bucket] + all.block_tokens - 1) / all.block_tokens;
        next[bucket] = atomic_add(&taken, blocks * all.block_tokens);
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
    for (uint token = own; token < all.tokens.count; token += GROUP)
        order[atomic_inc(&next[bucket_of(&all, ids, token)])] = token;
}
