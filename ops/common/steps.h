/* For the steps of composite ops: calls, temporaries, and views of both. */
#ifndef OPDOCK_OPS_STEPS_H
#define OPDOCK_OPS_STEPS_H

#include "checks.h"

/* Calls an op of the job's `calls`. */
#define CALL(callee, ...)                                                                          \
    job->host->call(job, callee, (const opdock_value[]){__VA_ARGS__},                              \
                    sizeof((const opdock_value[]){__VA_ARGS__}) / sizeof(opdock_value))

static const opdock_value absent;

enum { VIEW_RANK = 4 };

/* A tensor of few axes that holds its own shape, so it can be passed and returned by value. */
struct view {
    opdock_tensor tensor;
    int64_t shape[VIEW_RANK], strides[VIEW_RANK];
};

struct view view_of(const opdock_arg *tensor);
opdock_status view_temporary(const opdock_job *job, struct view *view, opdock_type type,
                             int32_t ndim, const int64_t *shape);
/* A contiguous temporary with the lengths that follow its type. */
#define TEMPORARY(view, type, ...)                                                                 \
    view_temporary(job, view, type, sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t),      \
                   (const int64_t[]){__VA_ARGS__})

struct view view_slice(struct view view, int32_t axis, int64_t start, int64_t length);
/* Drops the axis. */
struct view view_at(struct view view, int32_t axis, int64_t index);
/* Adds an axis of stride 0 before `axis`. */
struct view view_repeated(struct view view, int32_t axis, int64_t length);
/* Joins the axis with the next, which it must follow in memory. */
struct view view_joined(struct view view, int32_t axis);

/* The value points into the view. */
opdock_value view_value(struct view *view);
/* The same for an expression. It lasts until the end of the block. */
#define VIEW(expression) view_value((struct view[]){expression})

#endif
