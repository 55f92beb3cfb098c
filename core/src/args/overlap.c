/* Decides whether strided views share a byte.
 *
 * Two views overlap if some sum of step * index, with each index within its axis, equals the
 * distance between them. That is a bounded knapsack problem, so the search has a budget. It takes
 * the largest steps first, and prunes by the reach and the common divisor of the remaining terms.
 * Views made by slicing need only a few visits. */
#include "args/args.h"

#include <stdlib.h>

enum { BUDGET = 20000, MAX_TERMS = 2 * OPDOCK_MAX_RANK + 1 };

struct term {
    int64_t step, max_index; /* adds step * index, for an index from 0 to `max_index` */
    int64_t reach, divisor;  /* of this term and those after it */
};

struct sum {
    struct term terms[MAX_TERMS + 1];
    int count;
    int budget;
};

/* Keeps the terms sorted by descending step, and merges terms of equal step. */
static void add_term(struct sum *sum, int64_t step, int64_t max_index) {
    if (!step || !max_index)
        return;
    int at = 0;
    while (at < sum->count && sum->terms[at].step > step)
        at++;
    if (at < sum->count && sum->terms[at].step == step) {
        sum->terms[at].max_index += max_index;
        return;
    }
    for (int i = sum->count++; i > at; i--)
        sum->terms[i] = sum->terms[i - 1];
    sum->terms[at] = (struct term){.step = step, .max_index = max_index};
}

static int64_t gcd(int64_t a, int64_t b) {
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static enum overlap search(struct sum *sum, int at, int64_t target) {
    const struct term *term = &sum->terms[at];
    if (target == 0)
        return OVERLAPPING;
    if (target < 0 || target > term->reach || target % term->divisor)
        return DISJOINT;
    int64_t index = target / term->step < term->max_index ? target / term->step : term->max_index;
    for (; index >= 0 && target - index * term->step <= term[1].reach; index--) {
        enum overlap found =
            --sum->budget < 0 ? UNPROVEN : search(sum, at + 1, target - index * term->step);
        if (found != DISJOINT)
            return found;
    }
    return DISJOINT;
}

static enum overlap solve(struct sum *sum, int64_t target) {
    sum->terms[sum->count] = (struct term){0};
    for (int i = sum->count - 1; i >= 0; i--) {
        struct term *term = &sum->terms[i];
        term->reach = term->step * term->max_index + term[1].reach;
        term->divisor = gcd(term->step, term[1].divisor);
    }
    return search(sum, 0, target);
}

static void add_axes(struct sum *sum, const opdock_arg *view, int64_t scale) {
    for (int32_t axis = 0; axis < view->ndim; axis++)
        if (view->shape[axis] > 1)
            add_term(sum, llabs(view->strides[axis]) * scale, view->shape[axis] - 1);
}

/* Counts `a` up from its lowest byte and `b` down from its highest, so that no step is negative. */
enum overlap overlap_between(const opdock_arg *a, const opdock_arg *b, int64_t distance) {
    struct sum sum;
    sum.count = 0;
    sum.budget = BUDGET;
    int64_t a_size = opdock_type_size(a->type);
    int64_t b_size = opdock_type_size(b->type);
    /* Both views are aligned, so they overlap in whole units of the smaller element. */
    int64_t unit = a_size < b_size ? a_size : b_size;
    add_axes(&sum, a, a_size / unit);
    add_axes(&sum, b, b_size / unit);
    add_term(&sum, 1, a_size / unit + b_size / unit - 2);
    return solve(&sum, distance / unit);
}

/* Whether each step exceeds the reach of all smaller steps, as in any slice or permutation. */
static bool is_nested(const struct sum *sum) {
    int64_t reach = 0;
    for (int i = sum->count - 1; i >= 0; i--) {
        if (sum->terms[i].step <= reach)
            return false;
        reach += sum->terms[i].step * sum->terms[i].max_index;
    }
    return true;
}

/* Two indices collide if they differ by 1 or more on some axis, and the axes of smaller step, which
 * may differ in either direction, cancel that difference. */
enum overlap overlap_within(const opdock_arg *tensor) {
    struct sum axes;
    axes.count = 0;
    add_axes(&axes, tensor, 1);
    int long_axes = 0;
    for (int32_t axis = 0; axis < tensor->ndim; axis++)
        long_axes += tensor->shape[axis] > 1;
    if (axes.count < long_axes) /* a stride of 0, or two equal strides */
        return OVERLAPPING;
    if (is_nested(&axes))
        return DISJOINT;
    struct sum sum;
    sum.budget = BUDGET;
    for (int first = 0; first < axes.count; first++) {
        int64_t target = -axes.terms[first].step;
        sum.count = 0;
        add_term(&sum, axes.terms[first].step, axes.terms[first].max_index - 1);
        for (int i = first + 1; i < axes.count; i++) {
            add_term(&sum, axes.terms[i].step, 2 * axes.terms[i].max_index);
            target += axes.terms[i].step * axes.terms[i].max_index;
        }
        enum overlap found = solve(&sum, target);
        if (found != DISJOINT)
            return found;
    }
    return DISJOINT;
}

bool same_view(const opdock_arg *a, const opdock_arg *b) {
    if (a->type != b->type || a->count != b->count)
        return false;
    for (int32_t i = a->ndim - 1, j = b->ndim - 1; i >= 0 && j >= 0; i--, j--)
        if (a->shape[i] != b->shape[j] || (a->shape[i] > 1 && a->strides[i] != b->strides[j]))
            return false;
    return true;
}
