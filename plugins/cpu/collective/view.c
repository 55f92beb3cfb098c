/* Makes any strided tensor look contiguous, one range of elements at a time. */
#include "collective.h"
#include "pointwise/strided_copy.h"

#include <string.h>

void view_init(struct view *view, const opdock_arg *tensor) {
    view->first = tensor->first;
    view->size = opdock_type_size(tensor->type);
    view->run_count = opdock_runs_of(tensor, view->runs);
}

/* An element's address, and how many elements of the innermost run are left from there. */
struct position {
    char *at;
    int64_t left;
};

static struct position position_of(const struct view *view, int64_t index) {
    const opdock_run *run = view->runs;
    if (view->run_count == 1)
        return (struct position){view->first + index * run->stride, run->length - index};
    struct position position = {view->first, run->length - index % run->length};
    for (; index; index /= run++->length)
        position.at += index % run->length * run->stride;
    return position;
}

char *view_address(const struct view *view, int64_t index, int64_t count, char *stage) {
    if (!count || view->runs->stride != view->size)
        return stage;
    const struct position position = position_of(view, index);
    return count <= position.left ? position.at : stage;
}

static void move(const struct view *view, int64_t index, int64_t count, char *stage, bool gather) {
    while (count) {
        const struct position position = position_of(view, index);
        const int64_t some = least_of(count, position.left);
        const struct grid staged = {stage, 0, view->size};
        const struct grid strided = {position.at, 0, view->runs->stride};
        if (strided.column_stride == view->size)
            memcpy(gather ? stage : strided.at, gather ? strided.at : stage,
                   (size_t)(some * view->size));
        else
            copy_strided(gather ? staged : strided, gather ? strided : staged, view->size, 1, some);
        stage += some * view->size;
        index += some;
        count -= some;
    }
}

const char *view_load(const struct view *view, int64_t index, int64_t count, char *stage) {
    const char *place = view_address(view, index, count, stage);
    if (place == stage)
        move(view, index, count, stage, true);
    return place;
}

void view_store(const struct view *view, int64_t index, int64_t count, char *place) {
    if (place != view_address(view, index, count, NULL))
        move(view, index, count, place, false);
}
