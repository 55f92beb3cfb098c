/* all_reduce, all_reduce_rmsnorm and qk_norm, on any transport. The split into pieces depends on
 * dtype and shape alone, so ranks with different strides still agree on it. A call with no elements
 * has one empty piece. */
#include "collective.h"
#include "simd/fence.h"

#include <opdock/positions.h>

#include <math.h>

enum op { ALL_REDUCE = 1, RMSNORM, QK_NORM };

static int64_t piece_length(const opdock_job *job) {
    const struct channel *channel = job->link;
    const int64_t wanted = channel->cached ? job->flags[FLAG_PIECE_BYTES] : INT64_MAX;
    return least_of(wanted, channel->max_bytes) >>
           __builtin_ctz((unsigned)opdock_type_size(job->args[OPDOCK_ALL_REDUCE_X].type));
}

/* An all_reduce signs only x: ranks need agree on nothing else, and each word hashed slows its
 * smallest calls. */
static inline struct piece first_piece(const opdock_job *job, enum op op) {
    const opdock_arg *x = &job->args[OPDOCK_ALL_REDUCE_X];
    const uint64_t cut = opdock_sign(0, &(int64_t){piece_length(job) << 2 | op}, 1);
    const uint64_t signature =
        op == ALL_REDUCE ? opdock_sign_tensor(cut, x) : opdock_sign_args(cut, job);
    return (struct piece){.job = job, .signature = signature, .type = x->type, .first = true};
}

static opdock_status sum(struct channel *channel, struct piece *piece) {
    const opdock_status status = channel->sum(channel, piece);
    piece->first = false;
    return status;
}

static opdock_status all_reduce(const opdock_job *job) {
    struct channel *channel = job->link;
    const opdock_arg *args = job->args;
    const int64_t count = args[OPDOCK_ALL_REDUCE_X].count;
    const int64_t length = piece_length(job);
    struct piece piece = first_piece(job, ALL_REDUCE);
    struct view x;
    struct view out;
    view_init(&x, &args[OPDOCK_ALL_REDUCE_X]);
    view_init(&out, &args[OPDOCK_ALL_REDUCE_OUT]);
    piece.stream = args[OPDOCK_ALL_REDUCE_OUT].dense && x.first != out.first &&
                   2 * count * x.size * job->group->ranks >= job->flags[FLAG_STREAM_BYTES];
    opdock_status status = OPDOCK_OK;
    int64_t done = 0;
    do {
        piece.count = least_of(length, count - done);
        piece.in = view_load(&x, done, piece.count, channel->stages[0]);
        piece.out = view_address(&out, done, piece.count, channel->stages[0]);
        status = sum(channel, &piece);
        view_store(&out, done, piece.count, piece.out);
        done += piece.count;
    } while (done < count && status == OPDOCK_OK);
    if (piece.stream)
        stream_fence();
    return status;
}

/* ---- The norms ---- */

struct norm {
    const struct collective_kernels *kernels;
    opdock_type type, weight_type;
    int64_t width;
    double eps;
    struct view in, weight, out;
    char (*stages)[NORM_CHUNK * sizeof(double)];
};

static void norm_init(struct norm *norm, const opdock_job *job, int in, int weight, int eps,
                      int out) {
    norm->kernels = isa_of(job)->collective;
    norm->stages = ((struct channel *)job->link)->norm_stages;
    norm->type = job->args[in].type;
    norm->weight_type = job->args[weight].type;
    norm->width = job->args[weight].count;
    norm->eps = job->args[eps].value.as.f;
    view_init(&norm->in, &job->args[in]);
    view_init(&norm->weight, &job->args[weight]);
    view_init(&norm->out, &job->args[out]);
}

static double row_squares(const struct norm *norm, int64_t row) {
    double total = 0;
    for (int64_t at = 0; at < norm->width; at += NORM_CHUNK) {
        const int64_t count = least_of(NORM_CHUNK, norm->width - at);
        total += norm->kernels->squares(
            norm->type, view_load(&norm->in, row * norm->width + at, count, norm->stages[0]),
            count);
    }
    return total;
}

/* `squares` is the sum of squares over all `shards` shards of the row. */
static void scale_row(const struct norm *norm, int64_t row, double squares, int32_t shards) {
    const double mean = squares / ((double)norm->width * shards) + norm->eps;
    const double factor = mean == 0 ? 0 : 1 / sqrt(mean);
    for (int64_t at = 0; at < norm->width; at += NORM_CHUNK) {
        const int64_t count = least_of(NORM_CHUNK, norm->width - at);
        const int64_t index = row * norm->width + at;
        char *to = view_address(&norm->out, index, count, norm->stages[0]);
        norm->kernels->scale(norm->type, to, view_load(&norm->in, index, count, norm->stages[0]),
                             factor, norm->weight_type,
                             view_load(&norm->weight, at, count, norm->stages[1]), count);
        view_store(&norm->out, index, count, to);
    }
}

/* A row is normalised as soon as all its elements have been reduced. */
static opdock_status rmsnorm(const opdock_job *job) {
    struct channel *channel = job->link;
    const int64_t count = job->args[OPDOCK_ALL_REDUCE_RMSNORM_X].count;
    struct norm norm;
    struct view x;
    struct view residual;
    norm_init(&norm, job, OPDOCK_ALL_REDUCE_RMSNORM_R, OPDOCK_ALL_REDUCE_RMSNORM_WEIGHT,
              OPDOCK_ALL_REDUCE_RMSNORM_EPS, OPDOCK_ALL_REDUCE_RMSNORM_OUT);
    view_init(&x, &job->args[OPDOCK_ALL_REDUCE_RMSNORM_X]);
    view_init(&residual, &job->args[OPDOCK_ALL_REDUCE_RMSNORM_RESIDUAL]);
    struct piece piece = first_piece(job, RMSNORM);
    int64_t done = 0;
    int64_t row = 0;
    do {
        piece.count = least_of(piece_length(job), count - done);
        piece.in = view_load(&x, done, piece.count, channel->stages[0]);
        piece.out = channel->stages[0];
        const opdock_status status = sum(channel, &piece);
        if (status != OPDOCK_OK)
            return status;
        const struct terms terms = {
            {piece.out, view_load(&residual, done, piece.count, channel->stages[1])}, 2};
        char *r = view_address(&norm.in, done, piece.count, piece.out);
        norm.kernels->add(piece.type, r, &terms, piece.count * x.size, false);
        view_store(&norm.in, done, piece.count, r);
        done += piece.count;
        for (; count && (row + 1) * norm.width <= done; row++)
            scale_row(&norm, row, row_squares(&norm, row), 1);
    } while (done < count);
    return OPDOCK_OK;
}

/* Each piece carries the sums of squares of about as many tokens as would fill a piece. */
static opdock_status qk_norm(const opdock_job *job) {
    struct channel *channel = job->link;
    struct norm norms[2];
    for (int i = 0; i < 2; i++)
        norm_init(&norms[i], job, OPDOCK_QK_NORM_Q + i, OPDOCK_QK_NORM_Q_WEIGHT + i,
                  OPDOCK_QK_NORM_EPS, OPDOCK_QK_NORM_Q_OUT + i);
    const int64_t width = norms[0].width + norms[1].width;
    const int64_t tokens =
        width ? (job->args[OPDOCK_QK_NORM_Q].count + job->args[OPDOCK_QK_NORM_K].count) / width : 0;
    const int64_t batch = divide_up(piece_length(job), width + 8);
    struct piece piece = first_piece(job, QK_NORM);
    const bool wide = piece.type == OPDOCK_F64;
    void *sums = channel->stages[0];
    piece.type = wide ? OPDOCK_F64 : OPDOCK_F32;
    piece.in = piece.out = sums;
    int64_t done = 0;
    do {
        piece.count = 2 * least_of(batch, tokens - done);
        for (int64_t i = 0; i < piece.count; i++) {
            const double own = row_squares(&norms[i % 2], done + i / 2);
            if (wide)
                ((double *)sums)[i] = own;
            else
                ((float *)sums)[i] = (float)own;
        }
        const opdock_status status = sum(channel, &piece);
        if (status != OPDOCK_OK)
            return status;
        for (int64_t i = 0; i < piece.count; i++)
            scale_row(&norms[i % 2], done + i / 2, wide ? ((double *)sums)[i] : ((float *)sums)[i],
                      job->group->ranks);
        done += piece.count / 2;
    } while (done < tokens);
    return OPDOCK_OK;
}

/* ---- Each op runs as one task, which keeps subnormals, on this thread, as MPI may require ---- */

struct task {
    opdock_status (*op)(const opdock_job *job);
    const opdock_job *job;
    opdock_status status;
};

static void run_task(void *argument, int64_t index) {
    (void)index;
    struct task *task = argument;
    task->status = task->op(task->job);
}

static opdock_status run(struct task task) {
    parallel_for(task.job, 1, run_task, &task);
    return task.status;
}

opdock_status run_all_reduce(const opdock_job *job) {
    return run((struct task){.op = all_reduce, .job = job});
}

opdock_status run_rmsnorm(const opdock_job *job) {
    return run((struct task){.op = rmsnorm, .job = job});
}

opdock_status run_qk_norm(const opdock_job *job) {
    return run((struct task){.op = qk_norm, .job = job});
}
