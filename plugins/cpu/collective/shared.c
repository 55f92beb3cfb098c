/* Sums a piece through the board. In one shot, every rank adds up all the others' copies. In two,
 * each adds up its own share and the others fetch that, which reads less from three ranks on. */
#include "board.h"
#include "collective.h"

#include <stdlib.h>
#include <string.h>

enum { LARGEST_PIECE_BYTES = 4 << 20, ONE_SHOT_BYTES = 8 << 10 /* read from the others in all */ };

struct shared {
    struct channel channel;
    struct board board;
};

static char *data_of(const struct board *board, int32_t rank, uint32_t step, int64_t bytes) {
    struct slot *slot = slot_of(board, rank, step);
    return bytes <= (int64_t)sizeof slot->few ? slot->few : slot->more;
}

/* Of the last step, from `at` on. This rank's own is read where it came from. */
static struct terms terms_of(const struct board *board, const struct piece *piece, int64_t bytes,
                             int64_t at) {
    struct terms terms;
    terms.count = board->group->ranks;
    for (int32_t rank = 0; rank < terms.count; rank++)
        terms.at[rank] = data_of(board, rank, board->step, bytes) + at;
    terms.at[board->group->rank] = piece->in + at;
    return terms;
}

static opdock_status one_shot(struct board *board, const struct piece *piece, int64_t bytes) {
    memcpy(data_of(board, board->group->rank, board->step + 1, bytes), piece->in, (size_t)bytes);
    const opdock_status status = board_step(board, piece->job, piece->signature);
    if (status != OPDOCK_OK)
        return status;
    const struct terms terms = terms_of(board, piece, bytes, 0);
    isa_of(piece->job)->collective->add(piece->type, piece->out, &terms, bytes, piece->stream);
    return OPDOCK_OK;
}

static opdock_status two_shots(struct board *board, const struct piece *piece, int64_t bytes) {
    const struct isa *isa = isa_of(piece->job);
    const int32_t own = board->group->rank;
    const int64_t share = round_up(divide_up(bytes, board->group->ranks), LINE_BYTES);
    const int64_t from = least_of(own * share, bytes);
    const int64_t to = least_of(from + share, bytes);
    char *copy = data_of(board, own, board->step + 1, bytes);
    memcpy(copy, piece->in, (size_t)from);
    memcpy(copy + to, piece->in + to, (size_t)(bytes - to));
    opdock_status status = board_step(board, piece->job, piece->signature);
    if (status != OPDOCK_OK)
        return status;
    const struct terms terms = terms_of(board, piece, bytes, from);
    isa->collective->add(piece->type, data_of(board, own, board->step + 1, bytes), &terms,
                         to - from, false);
    status = board_step(board, piece->job, piece->signature);
    for (int32_t rank = 0; rank * share < bytes && status == OPDOCK_OK; rank++)
        isa->put(piece->out + rank * share, data_of(board, rank, board->step, bytes),
                 least_of(share, bytes - rank * share), piece->stream);
    return status;
}

static opdock_status sum(struct channel *channel, const struct piece *piece) {
    struct board *board = &((struct shared *)channel)->board;
    const int32_t ranks = board->group->ranks;
    const int64_t bytes = piece->count * opdock_type_size(piece->type);
    return ranks <= 2 || bytes * (ranks - 1) <= ONE_SHOT_BYTES ? one_shot(board, piece, bytes)
                                                               : two_shots(board, piece, bytes);
}

static void close_shared(void *link) {
    struct shared *shared = link;
    board_close(&shared->board);
    free(shared->channel.stages[0]);
    free(shared);
}

static opdock_status open_shared(const opdock_job *job, const opdock_setup *setup, void **link) {
    const int64_t fitting = (int64_t)job->group->workspace_bytes / (SLOTS + 2) - PAGE_BYTES;
    const int64_t most = least_of(fitting / PAGE_BYTES * PAGE_BYTES, LARGEST_PIECE_BYTES);
    struct shared *shared = aligned_alloc(LINE_BYTES, sizeof *shared);
    char *stages = aligned_alloc(PAGE_BYTES, 2 * (size_t)most);
    if (!shared || !stages) {
        free(shared);
        free(stages);
        return job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    }
    shared->channel = (struct channel){
        .sum = sum, .most_bytes = most, .cached = true, .stages = {stages, stages + most}};
    const opdock_status status = board_open(&shared->board, job, setup, most);
    if (status == OPDOCK_OK)
        *link = shared;
    else
        close_shared(shared);
    return status;
}

static opdock_status check(void *link) {
    const struct shared *shared = link;
    if (shared->board.generation != fork_generation())
        return shared->board.host->fail(OPDOCK_ERROR_COMM,
                                        "the communicator does not survive a fork");
    return board_status(&shared->board);
}

static void abort_shared(void *link) {
    const struct shared *shared = link;
    const struct board *board = &shared->board;
    if (board->generation == fork_generation())
        board_fail(board, OPDOCK_FAULT(OPDOCK_ABORTED, board->group->rank, board->group->rank));
}

const opdock_transport shared_transport = {.size = sizeof shared_transport,
                                           .name = "shared",
                                           .open = open_shared,
                                           .check = check,
                                           .abort = abort_shared,
                                           .close = close_shared};
