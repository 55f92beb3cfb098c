/* Quantises a weight, a run of groups at a time. One pass finds each group's range, and a second
 * rounds the values, which are then in the cache. */
#include "simd/floats.h"
#include "strided.h"

#include <math.h>
#include <stdalign.h>

enum { BATCH = 512, MAX_GROUPS = BATCH / 16 };

struct quantizing {
    const opdock_job *job;
    int64_t depth, group, rows, tasks;
    float top; /* the greatest value that q holds */
};

/* Neighbouring groups of a row: as many as fill a batch, or a single longer one. */
struct run {
    struct strided weight, q;
    int64_t groups;
    float low[MAX_GROUPS], high[MAX_GROUPS]; /* high is NaN if a value is not finite */
    float scales[MAX_GROUPS], offsets[MAX_GROUPS];
};

static void widen_range(float *low, float *high, const float *values, int64_t count) {
    vf32 least = splat(*low);
    vf32 most = splat(*high);
    vf32 zero = {0}; /* unless a value is not finite */
    for (int64_t i = 0; i < count; i += LANES) {
        const vf32 value = load_f32(values + i);
        least = vec_min_f32(value, least);
        most = vec_max_f32(value, most);
        zero = (vf32)((vu32)zero | (vu32)(value * 0));
    }
    EACH (step, __builtin_ctz(LANES)) {
        least = vec_min_f32(least, (vf32)vec_swap_words((vec)least, 1 << step));
        most = vec_max_f32(most, (vf32)vec_swap_words((vec)most, 1 << step));
    }
    *low = least[0];
    *high = most[0] + sum_lanes(zero)[0];
}

/* Pads the batch to whole vectors with its last value. */
static int64_t read_batch(const struct quantizing *call, const struct run *run, int64_t first,
                          float *values) {
    const int64_t count = least_of(BATCH, run->groups * call->group - first);
    strided_copy(isa_of(call->job), contiguous(values, OPDOCK_F32),
                 strided_from(run->weight, first), count);
    for (int64_t i = count; i % LANES; i++)
        values[i] = values[count - 1];
    return count;
}

static void find_ranges(const struct quantizing *call, struct run *run) {
    alignas(VEC_BYTES) float values[BATCH];
    for (int64_t group = 0; group < MAX_GROUPS; group++) {
        run->low[group] = INFINITY;
        run->high[group] = -INFINITY;
    }
    for (int64_t first = 0; first < run->groups * call->group; first += BATCH) {
        const int64_t length = least_of(read_batch(call, run, first, values), call->group);
        for (int64_t group = 0; group < run->groups; group++)
            widen_range(&run->low[group], &run->high[group], values + group * length, length);
    }
}

/* Rounds numbers that are not negative up to a half. */
static void round_up_to(const struct isa *isa, opdock_type half, float *numbers) {
    uint16_t halves[MAX_GROUPS];
    float nearest[MAX_GROUPS];
    isa->convert(halves, half, numbers, OPDOCK_F32, MAX_GROUPS);
    isa->convert(nearest, OPDOCK_F32, halves, half, MAX_GROUPS);
    for (int i = 0; i < MAX_GROUPS; i++)
        halves[i] = (uint16_t)(halves[i] + (nearest[i] < numbers[i]));
    isa->convert(numbers, OPDOCK_F32, halves, half, MAX_GROUPS);
}

static void choose_factors(const struct quantizing *call, struct run *run) {
    const bool centered = run->q.type != OPDOCK_U8;
    for (int64_t group = 0; group < MAX_GROUPS; group++) {
        const float low = run->low[group];
        const float high = run->high[group];
        /* Halving first keeps the range from overflowing. */
        run->scales[group] = centered ? (-low > high ? -low : fabsf(high)) * (1 / call->top)
                                      : (high * 0.5F - low * 0.5F) * (2 / call->top);
        run->offsets[group] = centered || isnan(high) ? 0 : low;
    }
    if (run->weight.type != OPDOCK_F32)
        round_up_to(isa_of(call->job), run->weight.type, run->scales);
}

static void round_values(const struct quantizing *call, const struct run *run) {
    alignas(VEC_BYTES) float values[BATCH];
    const float top = call->top;
    const float rounder = run->q.type == OPDOCK_U8 ? 0x1p23F : 0;
    for (int64_t first = 0; first < run->groups * call->group; first += BATCH) {
        const int64_t count = read_batch(call, run, first, values);
        const int64_t length = least_of(count, call->group);
        for (int64_t group = 0; group < run->groups; group++) {
            /* The difference may overflow where the scale is large. */
            const float shrink = run->scales[group] > 1 ? 0.5F : 1;
            const vf32 scale = splat(run->scales[group] * shrink);
            const float offset = run->offsets[group] * shrink;
            for (float *at = values + group * length; at < values + (group + 1) * length;
                 at += LANES) {
                const vf32 ratio =
                    vec_min_f32((load_f32(at) * shrink - offset) / scale, splat(top));
                store_f32(at, where_below(splat(0), scale, (ratio + rounder) - rounder, splat(0)));
            }
        }
        strided_copy(isa_of(call->job), strided_from(run->q, first), contiguous(values, OPDOCK_F32),
                     count);
    }
}

static void quantize_row(const struct quantizing *call, int64_t row) {
    const struct isa *isa = isa_of(call->job);
    const opdock_arg *args = call->job->args;
    const int64_t groups = call->depth / call->group;
    const int64_t step = most_of(1, least_of(MAX_GROUPS, BATCH / call->group));
    for (int64_t first = 0; first < groups; first += step) {
        struct run run;
        run.weight =
            strided_from(strided_row(&args[OPDOCK_QUANTIZE_WEIGHT], row), first * call->group);
        run.q = strided_from(strided_row(&args[OPDOCK_QUANTIZE_Q], row), first * call->group);
        run.groups = least_of(step, groups - first);
        find_ranges(call, &run);
        choose_factors(call, &run);
        round_values(call, &run);
        strided_copy(isa, strided_from(strided_row(&args[OPDOCK_QUANTIZE_SCALE], row), first),
                     contiguous(run.scales, OPDOCK_F32), run.groups);
        strided_copy(isa, strided_from(strided_row(&args[OPDOCK_QUANTIZE_OFFSET], row), first),
                     contiguous(run.offsets, OPDOCK_F32), run.groups);
    }
}

static void run_task(void *argument, int64_t task) {
    const struct quantizing *call = argument;
    const int64_t share = divide_up(call->rows, call->tasks);
    for (int64_t row = task * share; row < least_of(call->rows, (task + 1) * share); row++)
        quantize_row(call, row);
}

opdock_status FOR_ISA(quantize)(const opdock_job *job);
opdock_status FOR_ISA(quantize)(const opdock_job *job) {
    const opdock_arg *q = &job->args[OPDOCK_QUANTIZE_Q];
    struct quantizing call = {
        .job = job,
        .depth = q->shape[q->ndim - 1],
        .group = job->args[OPDOCK_QUANTIZE_GROUP].value.as.i,
        .top = q->type == OPDOCK_F8E4M3 ? 448
               : q->type == OPDOCK_F8E5M2
                   ? 57344
                   : (float)((1 << job->args[OPDOCK_QUANTIZE_BITS].value.as.i) - 1)};
    call.rows = q->count / call.depth;
    call.tasks = least_of(tasks_for(job, 8 * q->count), call.rows);
    opdock_cpu_of(job)->parallel_for(job, call.tasks, run_task, &call);
    return OPDOCK_OK;
}
