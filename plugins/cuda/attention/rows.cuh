/* How the attention kernels find rows and keys, read the mask, and end a row. */
#pragma once

#include "fp8.cuh"
#include "kernel_args.h"

#include <cfloat>

/* The score of a key that is not attended to. */
#define HIDDEN (-INFINITY)

/* Reads an element of q, k or v. */
template <class Real> DEVICE Real load_number(const char *at, opdock_type type) {
    if (type == OPDOCK_F8E4M3 || type == OPDOCK_F8E5M2)
        return static_cast<float>(from_fp8(load_at<uint8_t>(at), type));
    return load_float<Real>(at, type);
}

/* The weight of a score beside the greatest. While all are hidden, it must still be 0. */
template <class Real> DEVICE Real weight_of(Real score, Real row_max) {
    return exp(score - (row_max == HIDDEN ? 0 : row_max));
}

/* The keys from `first` up to `end`. */
template <class Index> struct Range { Index first, end; };

/* The query that a key head's row belongs to. */
DEVICE int query_of_row(const attention_args &args, int index) {
    return static_cast<int>(quotient(index, args.by_group));
}

DEVICE int64_t query_of_row(const attention_args &args, int64_t index) {
    return index / args.plan.group;
}

/* One query of one head, in q, the mask, out and lse. */
template <class Index> struct Row {
    Index batch, head, query;

    /* A key head's rows are ordered by query, from its entry's first, and then by head. */
    static DEVICE Row of(const attention_args &args, Index batch, Index key_head, Index first_query,
                         Index index) {
        const Index query = query_of_row(args, index);
        return {batch, (key_head - query) * static_cast<Index>(args.plan.group) + index,
                first_query + query};
    }

    /* In bytes. */
    DEVICE int64_t start(const opdock_heads &of) const {
        return batch * of.batch + head * of.head + query * of.row;
    }

    /* `total` is the sum of the keys' weights beside `row_max`. Returns what the row's sums must be
     * divided by, which is 0 if it sees no key. */
    template <class Real>
    DEVICE Real end(const attention_args &args, Real row_max, Real total, bool writes_lse) const {
        const opdock_attention_plan &plan = args.plan;
        if (!args.sinks && !args.lse)
            return total;
        const Real sink =
            args.sinks ? load_float<Real>(args.sinks + head * plan.sinks.head, plan.sinks_type)
                       : HIDDEN;
        const Real top = fmax(row_max, sink);
        const Real kept = weight_of(row_max, top);
        const Real whole = total * kept + weight_of(sink, top);
        if (args.lse && writes_lse)
            store_at(args.lse + start(plan.lse),
                     static_cast<float>(top + logf(static_cast<float>(whole))));
        return total == 0 ? 0 : whole / kept;
    }

    /* Returns false if the result is not finite. */
    template <class Real>
    DEVICE bool put(const attention_args &args, int64_t feature, Real result) const {
        const opdock_type type = args.plan.type;
        const Real overflows = type == OPDOCK_F16                       ? 0x1.ffep15
                               : type == OPDOCK_BF16                    ? 0x1.ffp127
                               : type == OPDOCK_F32 && sizeof(Real) > 4 ? FLT_MAX
                                                                        : INFINITY;
        store_float(args.out + start(args.plan.out) + feature * args.plan.out.column, type, result);
        return fabs(result) < overflows;
    }
};

template <class Real> DEVICE Real result_of(const attention_args &args, Real sum, Real divisor) {
    return divisor == 0 ? 0 : sum / divisor * static_cast<Real>(args.plan.v_scale);
}

/* One key head of one batch entry. An entry that is another kernel's has no queries here. The
 * tensor-core kernels count in int. */
template <class Index> struct Head {
    const attention_args &args;
    Index batch, key_head;
    Index first_query, queries, keys;

    DEVICE Head(const attention_args &all, Index entry, Index which)
        : args(all), batch(entry), key_head(which) {
        const opdock_attention_entry own =
            opdock_entry_of(&args.plan, args.kv_len, args.q_offsets, batch);
        const bool taken = own.queries >= args.least_queries && own.queries <= args.most_queries;
        first_query = static_cast<Index>(own.first_query);
        queries = static_cast<Index>(taken ? own.queries : 0);
        keys = static_cast<Index>(own.keys);
    }
    DEVICE Index group() const {
        return static_cast<Index>(args.plan.group);
    }
    DEVICE Index rows() const {
        return group() * queries;
    }
    DEVICE Row<Index> row(Index index) const {
        return Row<Index>::of(args, batch, key_head, first_query, index);
    }
    /* The keys that some query from `first` to `last` sees. */
    DEVICE Range<Index> visible(Index first, Index last) const {
        const auto window = static_cast<Index>(args.plan.window);
        return {window ? min(max(diagonal(first), window) - window, keys) : 0,
                min(max(diagonal(last), Index{0}), keys)};
    }
    /* The end of the keys that `causal` shows to a query, before that is clamped to the keys. */
    DEVICE Index diagonal(Index query) const {
        return !args.plan.causal ? keys : query + 1 + (args.plan.bottom_right ? keys - queries : 0);
    }
    /* Where a key starts in k or v, or NULL if its page is not in the pool. */
    DEVICE const char *key_start(const char *tensor, const opdock_heads &of, Index key) const {
        int64_t page = batch;
        if (args.plan.paged) {
            const auto size = static_cast<Index>(args.plan.page_size);
            page = opdock_page_at(&args.plan, args.page_table, batch, key / size);
            key %= size;
        }
        return page < 0 ? nullptr : tensor + page * of.batch + key_head * of.head + key * of.row;
    }
    template <class Real> DEVICE Real *partial(Index index, int64_t part) const {
        const opdock_attention_plan &plan = args.plan;
        const int64_t heads_before = (plan.ragged ? 0 : batch) * plan.key_heads + key_head;
        const int64_t before = (heads_before * plan.queries + first_query) * plan.group + index;
        return static_cast<Real *>(args.partials) +
               (before * args.cut.parts + part) * (PARTIAL_SUMS + plan.value_depth);
    }
};

/* A finite bias stays finite, and a hidden key stays hidden even if its score is NaN. */
template <class Real> DEVICE Real masked(Real score, const char *at, opdock_type type) {
    Real bias = 0;
    switch (type) {
    case OPDOCK_BOOL: return *at ? score : HIDDEN;
    case OPDOCK_F16: bias = number_at<__half>(at); break;
    case OPDOCK_BF16: bias = number_at<__nv_bfloat16>(at); break;
    case OPDOCK_F32: bias = number_at<float>(at); break;
    default:
        const double wide = number_at<double>(at);
        bias = static_cast<Real>(wide);
        bias = isinf(bias) && !isinf(wide) ? copysign(Real{FLT_MAX}, bias) : bias;
    }
    return bias == HIDDEN ? bias : score + bias;
}

/* Scales a product of q and k, and caps it. */
template <class Real> DEVICE Real score_of(const opdock_attention_plan &plan, Real dot) {
    const Real score = dot * static_cast<Real>(plan.scale);
    const auto cap = static_cast<Real>(plan.softcap);
    return cap == 0 ? score : cap * tanh(score / cap);
}
