/* The built-in ops: the positions of their arguments, and typed wrappers around opdock_call. */
#ifndef OPDOCK_OPS_H
#define OPDOCK_OPS_H

#include <opdock/opdock.h>

enum { OPDOCK_COMPARE_A, OPDOCK_COMPARE_B, OPDOCK_COMPARE_OUT };
enum { OPDOCK_LERP_START, OPDOCK_LERP_END, OPDOCK_LERP_WEIGHT, OPDOCK_LERP_OUT };
enum { OPDOCK_COPY_SRC, OPDOCK_COPY_OUT };

/* The handles of one context. The library never sees this struct. */
typedef struct opdock_ops {
    const opdock_api *api;
    const opdock_op *lt, *le, *gt, *ge, *eq, *ne, *lerp, *copy;
} opdock_ops;

static inline opdock_status opdock_ops_find(const opdock_api *api, opdock_context *context,
                                            opdock_ops *ops) {
    const struct {
        const char *name;
        const opdock_op **handle;
    } all[] = {{"lt", &ops->lt}, {"le", &ops->le}, {"gt", &ops->gt},     {"ge", &ops->ge},
               {"eq", &ops->eq}, {"ne", &ops->ne}, {"lerp", &ops->lerp}, {"copy", &ops->copy}};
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

static inline opdock_status opdock_copy(const opdock_ops *ops, opdock_device *device,
                                        const opdock_tensor *src, const opdock_tensor *out,
                                        const opdock_options *options) {
    const opdock_value args[] = {opdock_tensor_value(src), opdock_tensor_value(out)};
    return ops->api->call(device, ops->copy, args, 2, options);
}

#endif
