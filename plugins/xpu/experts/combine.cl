/* The last step of moe. A work-item takes one run of a token, and sums the weighted results of its
 * experts in the order of their ids. */
DEVICE long start_of(struct by_token tensor, long token) {
    return tensor.view.start + token * tensor.token;
}

KERNEL combine(global char *out, global const char *results, global const char *weights,
               global const char *ids, const struct combine_args all) {
    const long item = all.first * GROUP + get_global_id(0), runs = (all.hidden + RUN - 1) / RUN;
    const long token = item / runs, first = item % runs * RUN;
    if (token >= all.tokens)
        return;
    results += start_of(all.results, token);
    weights += start_of(all.weights, token);
    ids += start_of(all.ids, token);
    values sum = 0;
    ROLLED for (long slot = 0; slot < all.slots; slot++) {
        const long id = load_integer(ids + slot * all.ids.view.step, all.ids.view.type);
        const NUMBER weight =
            load_number(weights + slot * all.weights.view.step, all.weights.view.type);
        const values run =
            load_run(results + slot * all.result_slot, all.results.view, first, all.hidden);
        sum = (ulong)id < (ulong)all.experts ? fma(run, (values)weight, sum) : sum;
    }
    store_run(out + start_of(all.out, token), all.out.view, first, all.hidden, sum);
}
