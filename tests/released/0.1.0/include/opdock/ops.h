/* The built-in ops: the position of each argument, as OPDOCK_<OP>_<PARAMETER>, and typed wrappers
 * around opdock_call. */
#ifndef OPDOCK_OPS_H
#define OPDOCK_OPS_H

#include <opdock/opdock.h>

enum { OPDOCK_COMPARE_A, OPDOCK_COMPARE_B, OPDOCK_COMPARE_OUT };
enum { OPDOCK_LERP_START, OPDOCK_LERP_END, OPDOCK_LERP_WEIGHT, OPDOCK_LERP_OUT };
enum { OPDOCK_COPY_SRC, OPDOCK_COPY_OUT, OPDOCK_COPY_DTYPE }; /* its choices are opdock_type's */
enum {
    OPDOCK_TOPK_X,
    OPDOCK_TOPK_K,
    OPDOCK_TOPK_AXIS,
    OPDOCK_TOPK_LARGEST,
    OPDOCK_TOPK_SORTED,
    OPDOCK_TOPK_INDEX_DTYPE,
    OPDOCK_TOPK_VALUES,
    OPDOCK_TOPK_INDICES
};
enum { OPDOCK_PARTITION_X, OPDOCK_PARTITION_KTH, OPDOCK_PARTITION_AXIS, OPDOCK_PARTITION_OUT };
enum {
    OPDOCK_ARGPARTITION_X,
    OPDOCK_ARGPARTITION_KTH,
    OPDOCK_ARGPARTITION_AXIS,
    OPDOCK_ARGPARTITION_INDEX_DTYPE,
    OPDOCK_ARGPARTITION_OUT
};
enum { OPDOCK_SORT_X, OPDOCK_SORT_AXIS, OPDOCK_SORT_DESCENDING, OPDOCK_SORT_OUT };
enum {
    OPDOCK_ARGSORT_X,
    OPDOCK_ARGSORT_AXIS,
    OPDOCK_ARGSORT_DESCENDING,
    OPDOCK_ARGSORT_INDEX_DTYPE,
    OPDOCK_ARGSORT_OUT
};
enum {
    OPDOCK_MOE_ROUTE_LOGITS,
    OPDOCK_MOE_ROUTE_K,
    OPDOCK_MOE_ROUTE_SCORING,
    OPDOCK_MOE_ROUTE_BIAS,
    OPDOCK_MOE_ROUTE_GROUPS,
    OPDOCK_MOE_ROUTE_TOP_GROUPS,
    OPDOCK_MOE_ROUTE_RENORMALIZE,
    OPDOCK_MOE_ROUTE_SCALE,
    OPDOCK_MOE_ROUTE_WEIGHTS,
    OPDOCK_MOE_ROUTE_IDS
};
enum {
    OPDOCK_ATTENTION_Q,
    OPDOCK_ATTENTION_K,
    OPDOCK_ATTENTION_V,
    OPDOCK_ATTENTION_MASK,
    OPDOCK_ATTENTION_CAUSAL,
    OPDOCK_ATTENTION_SCALE,
    OPDOCK_ATTENTION_KV_LEN,
    OPDOCK_ATTENTION_OUT
};
enum { OPDOCK_ALL_REDUCE_COMM, OPDOCK_ALL_REDUCE_X, OPDOCK_ALL_REDUCE_OUT };
enum {
    OPDOCK_ALL_REDUCE_RMSNORM_COMM,
    OPDOCK_ALL_REDUCE_RMSNORM_X,
    OPDOCK_ALL_REDUCE_RMSNORM_RESIDUAL,
    OPDOCK_ALL_REDUCE_RMSNORM_WEIGHT,
    OPDOCK_ALL_REDUCE_RMSNORM_EPS,
    OPDOCK_ALL_REDUCE_RMSNORM_OUT,
    OPDOCK_ALL_REDUCE_RMSNORM_R
};
enum {
    OPDOCK_QK_NORM_COMM,
    OPDOCK_QK_NORM_Q,
    OPDOCK_QK_NORM_K,
    OPDOCK_QK_NORM_Q_WEIGHT,
    OPDOCK_QK_NORM_K_WEIGHT,
    OPDOCK_QK_NORM_EPS,
    OPDOCK_QK_NORM_Q_OUT,
    OPDOCK_QK_NORM_K_OUT
};

/* The choices of `index_dtype`, of `scoring`, and of `causal`, which also takes a bool. */
enum { OPDOCK_INDEX_I64, OPDOCK_INDEX_I32 };
typedef enum opdock_scoring { OPDOCK_SOFTMAX, OPDOCK_SIGMOID } opdock_scoring;
typedef enum opdock_corner { OPDOCK_TOP_LEFT, OPDOCK_BOTTOM_RIGHT } opdock_corner;

/* The handles of one context. The library never sees this struct. */
typedef struct opdock_ops {
    const opdock_api *api;
    const opdock_op *lt, *le, *gt, *ge, *eq, *ne, *lerp, *copy;
    const opdock_op *topk, *partition, *argpartition, *sort, *argsort, *moe_route, *attention;
    const opdock_op *all_reduce, *all_reduce_rmsnorm, *qk_norm;
} opdock_ops;

static inline opdock_status opdock_ops_find(const opdock_api *api, opdock_context *context,
                                            opdock_ops *ops) {
    const struct {
        const char *name;
        const opdock_op **handle;
    } all[] = {{"lt", &ops->lt},
               {"le", &ops->le},
               {"gt", &ops->gt},
               {"ge", &ops->ge},
               {"eq", &ops->eq},
               {"ne", &ops->ne},
               {"lerp", &ops->lerp},
               {"copy", &ops->copy},
               {"topk", &ops->topk},
               {"partition", &ops->partition},
               {"argpartition", &ops->argpartition},
               {"sort", &ops->sort},
               {"argsort", &ops->argsort},
               {"moe_route", &ops->moe_route},
               {"attention", &ops->attention},
               {"all_reduce", &ops->all_reduce},
               {"all_reduce_rmsnorm", &ops->all_reduce_rmsnorm},
               {"qk_norm", &ops->qk_norm}};
    opdock_status status = OPDOCK_OK;
    ops->api = api;
    for (size_t i = 0; i < sizeof all / sizeof *all && status == OPDOCK_OK; i++)
        status = api->op_find(context, all[i].name, all[i].handle);
    return status;
}

/* `relation` is one of `ops->lt` to `ops->ne`. Either side may be a number. */
static inline opdock_status opdock_compare(const opdock_ops *ops, opdock_device *device,
                                           const opdock_op *relation, opdock_value a,
                                           opdock_value b, const opdock_tensor *out,
                                           const opdock_options *options) {
    const opdock_value args[] = {a, b, opdock_tensor_value(out)};
    return ops->api->call(device, relation, args, 3, options);
}

/* opdock_lt(ops, device, a, b, out, options), and so on. */
#define OPDOCK_COMPARISON(name)                                                                    \
    static inline opdock_status opdock_##name(                                                     \
        const opdock_ops *ops, opdock_device *device, opdock_value a, opdock_value b,              \
        const opdock_tensor *out, const opdock_options *options) {                                 \
        return opdock_compare(ops, device, ops->name, a, b, out, options);                         \
    }
OPDOCK_COMPARISON(lt)
OPDOCK_COMPARISON(le)
OPDOCK_COMPARISON(gt)
OPDOCK_COMPARISON(ge)
OPDOCK_COMPARISON(eq)
OPDOCK_COMPARISON(ne)
#undef OPDOCK_COMPARISON

/* `out` may be `start`. */
static inline opdock_status opdock_lerp(const opdock_ops *ops, opdock_device *device,
                                        const opdock_tensor *start, const opdock_tensor *end,
                                        opdock_value weight, const opdock_tensor *out,
                                        const opdock_options *options) {
    const opdock_value args[] = {opdock_tensor_value(start), opdock_tensor_value(end), weight,
                                 opdock_tensor_value(out)};
    return ops->api->call(device, ops->lerp, args, 4, options);
}

/* Casts to the dtype of `out`. */
static inline opdock_status opdock_copy(const opdock_ops *ops, opdock_device *device,
                                        const opdock_tensor *src, const opdock_tensor *out,
                                        const opdock_options *options) {
    const opdock_value args[] = {opdock_tensor_value(src), opdock_tensor_value(out)};
    return ops->api->call(device, ops->copy, args, 2, options);
}

/* Each selection op reads the options that it has. NULL stands for OPDOCK_SELECT_DEFAULTS. Indices
 * are i64 or i32, as their tensor is. */
typedef struct opdock_select_options {
    int64_t axis;
    bool largest, sorted; /* of topk */
    bool descending;      /* of sort and argsort */
} opdock_select_options;

#define OPDOCK_SELECT_DEFAULTS                                                                     \
    { -1, true, true, false }

static inline opdock_select_options opdock_select_given(const opdock_select_options *how) {
    const opdock_select_options defaults = OPDOCK_SELECT_DEFAULTS;
    return how ? *how : defaults;
}

static inline opdock_value opdock_index_dtype_of(const opdock_tensor *indices) {
    return opdock_enum_value(indices && indices->dtype.bits == 32 ? OPDOCK_INDEX_I32
                                                                  : OPDOCK_INDEX_I64);
}

static inline opdock_status opdock_topk(const opdock_ops *ops, opdock_device *device,
                                        const opdock_tensor *x, int64_t k,
                                        const opdock_select_options *how,
                                        const opdock_tensor *values, const opdock_tensor *indices,
                                        const opdock_options *options) {
    const opdock_select_options given = opdock_select_given(how);
    const opdock_value args[] = {opdock_tensor_value(x),          opdock_int_value(k),
                                 opdock_int_value(given.axis),    opdock_bool_value(given.largest),
                                 opdock_bool_value(given.sorted), opdock_index_dtype_of(indices),
                                 opdock_tensor_value(values),     opdock_tensor_value(indices)};
    return ops->api->call(device, ops->topk, args, 8, options);
}

static inline opdock_status opdock_partition(const opdock_ops *ops, opdock_device *device,
                                             const opdock_tensor *x, int64_t kth,
                                             const opdock_select_options *how,
                                             const opdock_tensor *out,
                                             const opdock_options *options) {
    const opdock_value args[] = {opdock_tensor_value(x), opdock_int_value(kth),
                                 opdock_int_value(opdock_select_given(how).axis),
                                 opdock_tensor_value(out)};
    return ops->api->call(device, ops->partition, args, 4, options);
}

static inline opdock_status opdock_argpartition(const opdock_ops *ops, opdock_device *device,
                                                const opdock_tensor *x, int64_t kth,
                                                const opdock_select_options *how,
                                                const opdock_tensor *out,
                                                const opdock_options *options) {
    const opdock_value args[] = {opdock_tensor_value(x), opdock_int_value(kth),
                                 opdock_int_value(opdock_select_given(how).axis),
                                 opdock_index_dtype_of(out), opdock_tensor_value(out)};
    return ops->api->call(device, ops->argpartition, args, 5, options);
}

static inline opdock_status opdock_sort(const opdock_ops *ops, opdock_device *device,
                                        const opdock_tensor *x, const opdock_select_options *how,
                                        const opdock_tensor *out, const opdock_options *options) {
    const opdock_select_options given = opdock_select_given(how);
    const opdock_value args[] = {opdock_tensor_value(x), opdock_int_value(given.axis),
                                 opdock_bool_value(given.descending), opdock_tensor_value(out)};
    return ops->api->call(device, ops->sort, args, 4, options);
}

static inline opdock_status opdock_argsort(const opdock_ops *ops, opdock_device *device,
                                           const opdock_tensor *x, const opdock_select_options *how,
                                           const opdock_tensor *out,
                                           const opdock_options *options) {
    const opdock_select_options given = opdock_select_given(how);
    const opdock_value args[] = {opdock_tensor_value(x), opdock_int_value(given.axis),
                                 opdock_bool_value(given.descending), opdock_index_dtype_of(out),
                                 opdock_tensor_value(out)};
    return ops->api->call(device, ops->argsort, args, 5, options);
}

/* NULL stands for OPDOCK_MOE_ROUTE_DEFAULTS. */
typedef struct opdock_moe_route_options {
    opdock_scoring scoring;
    const opdock_tensor *bias; /* may be NULL */
    int64_t groups, top_groups;
    bool renormalize;
    double scale;
} opdock_moe_route_options;

#define OPDOCK_MOE_ROUTE_DEFAULTS                                                                  \
    { OPDOCK_SOFTMAX, NULL, 1, 1, true, 1.0 }

static inline opdock_status opdock_moe_route(const opdock_ops *ops, opdock_device *device,
                                             const opdock_tensor *logits, int64_t k,
                                             const opdock_moe_route_options *how,
                                             const opdock_tensor *weights, const opdock_tensor *ids,
                                             const opdock_options *options) {
    const opdock_moe_route_options defaults = OPDOCK_MOE_ROUTE_DEFAULTS;
    const opdock_moe_route_options *given = how ? how : &defaults;
    const opdock_value args[] = {
        opdock_tensor_value(logits),           opdock_int_value(k),
        opdock_enum_value(given->scoring),     opdock_tensor_value(given->bias),
        opdock_int_value(given->groups),       opdock_int_value(given->top_groups),
        opdock_bool_value(given->renormalize), opdock_float_value(given->scale),
        opdock_tensor_value(weights),          opdock_tensor_value(ids)};
    return ops->api->call(device, ops->moe_route, args, 10, options);
}

/* NULL stands for OPDOCK_ATTENTION_DEFAULTS. */
typedef struct opdock_attention_options {
    const opdock_tensor *mask, *kv_len;
    bool causal;
    opdock_corner corner; /* if causal */
    opdock_value scale;   /* absent, or such as opdock_float_value(1) */
} opdock_attention_options;

#define OPDOCK_ATTENTION_DEFAULTS                                                                  \
    {                                                                                              \
        NULL, NULL, false, OPDOCK_TOP_LEFT, {                                                      \
            0, 0, {                                                                                \
                0                                                                                  \
            }                                                                                      \
        }                                                                                          \
    }

static inline opdock_status opdock_attention(const opdock_ops *ops, opdock_device *device,
                                             const opdock_tensor *q, const opdock_tensor *k,
                                             const opdock_tensor *v,
                                             const opdock_attention_options *how,
                                             const opdock_tensor *out,
                                             const opdock_options *options) {
    const opdock_attention_options defaults = OPDOCK_ATTENTION_DEFAULTS;
    const opdock_attention_options *given = how ? how : &defaults;
    const opdock_value args[] = {opdock_tensor_value(q),
                                 opdock_tensor_value(k),
                                 opdock_tensor_value(v),
                                 opdock_tensor_value(given->mask),
                                 given->causal ? opdock_enum_value(given->corner)
                                               : opdock_bool_value(false),
                                 given->scale,
                                 opdock_tensor_value(given->kv_len),
                                 opdock_tensor_value(out)};
    return ops->api->call(device, ops->attention, args, 8, options);
}

/* `out` may be `x`. */
static inline opdock_status opdock_all_reduce(const opdock_ops *ops, opdock_device *device,
                                              opdock_comm *comm, const opdock_tensor *x,
                                              const opdock_tensor *out,
                                              const opdock_options *options) {
    const opdock_value args[] = {opdock_comm_value(comm), opdock_tensor_value(x),
                                 opdock_tensor_value(out)};
    return ops->api->call(device, ops->all_reduce, args, 3, options);
}

/* `out` may be `x`, and `r` may be `residual`. */
static inline opdock_status
opdock_all_reduce_rmsnorm(const opdock_ops *ops, opdock_device *device, opdock_comm *comm,
                          const opdock_tensor *x, const opdock_tensor *residual,
                          const opdock_tensor *weight, double eps, const opdock_tensor *out,
                          const opdock_tensor *r, const opdock_options *options) {
    const opdock_value args[] = {opdock_comm_value(comm),       opdock_tensor_value(x),
                                 opdock_tensor_value(residual), opdock_tensor_value(weight),
                                 opdock_float_value(eps),       opdock_tensor_value(out),
                                 opdock_tensor_value(r)};
    return ops->api->call(device, ops->all_reduce_rmsnorm, args, 7, options);
}

/* `q_out` may be `q`, and `k_out` may be `k`. */
static inline opdock_status opdock_qk_norm(const opdock_ops *ops, opdock_device *device,
                                           opdock_comm *comm, const opdock_tensor *q,
                                           const opdock_tensor *k, const opdock_tensor *q_weight,
                                           const opdock_tensor *k_weight, double eps,
                                           const opdock_tensor *q_out, const opdock_tensor *k_out,
                                           const opdock_options *options) {
    const opdock_value args[] = {opdock_comm_value(comm),       opdock_tensor_value(q),
                                 opdock_tensor_value(k),        opdock_tensor_value(q_weight),
                                 opdock_tensor_value(k_weight), opdock_float_value(eps),
                                 opdock_tensor_value(q_out),    opdock_tensor_value(k_out)};
    return ops->api->call(device, ops->qk_norm, args, 8, options);
}

#endif
