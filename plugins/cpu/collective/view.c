/* Makes any strided tensor look like adjacent elements, a stretch at a time. */
#include "collective.h"
#include "pointwise/move.h"

#include <string.h>

void view_start(struct view *view, const opdock_arg *tensor) {
    view->first = tensor->first;
    view->size = opdock_type_size(tensor->type);
    view->run_count = opdock_runs_of(tensor, view->runs);
}

/* An element, and how many of the innermost run there are from it on. */
struct spot {
    char *at;
    int64_t left;
};

static struct spot spot_of(const struct view *view, int64_t index) {
    const opdock_run *run = view->runs;
    if (view->run_count == 1)
        return (struct spot){view->first + index * run->stride, run->length - index};
    struct spot spot = {view->first, run->length - index % run->length};
    for (; index; index /= run++->length)
        spot.at += index % run->length * run->stride;
    return spot;
}

char *view_place(const struct view *view, int64_t index, int64_t count, char *stage) {
    if (!count || view->runs->stride != view->size)
        return stage;
    const struct spot spot = spot_of(view, index);
    return count <= spot.left ? spot.at : stage;
}

static void move(const struct view *view, int64_t index, int64_t count, char *stage, bool inward) {
    while (count) {
        const struct spot spot = spot_of(view, index);
        const int64_t some = least_of(count, spot.left);
        const struct grid near = {stage, 0, view->size};
        const struct grid far = {spot.at, 0, view->runs->stride};
        if (far.column_stride == view->size)
            memcpy(inward ? stage : far.at, inward ? far.at : stage, (size_t)(some * view->size));
        else
            move_grid(inward ? near : far, inward ? far : near, view->size, 1, some);
        stage += some * view->size;
        index += some;
        count -= some;
    }
}

const char *view_fetch(const struct view *view, int64_t index, int64_t count, char *stage) {
    const char *place = view_place(view, index, count, stage);
    if (place == stage)
        move(view, index, count, stage, true);
    return place;
}

void view_settle(const struct view *view, int64_t index, int64_t count, char *place) {
    if (place != view_place(view, index, count, NULL))
        move(view, index, count, place, false);
}
