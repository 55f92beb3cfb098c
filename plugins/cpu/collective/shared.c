/* The transport that sums a piece through shared memory. In one-shot all-reduce, every rank adds up
 * all the ranks' copies. In two-shot, each rank adds up its own share and the others fetch it,
 * which reads less from three ranks on. */
#include "collective.h"
#include "shm_slots.h"

#include <stdlib.h>
#include <string.h>

enum { LARGEST_PIECE_BYTES = 4 << 20 };
enum { ONE_SHOT_BYTES = 8 << 10 }; /* the most that one-shot reads from the other ranks in total */

struct shared {
    struct channel channel;
    struct shm_slots shm;
};

static char *data_of(const struct shm_slots *shm, int32_t rank, uint32_t step, int64_t bytes) {
    struct slot *slot = slot_of(shm, rank, step);
    return bytes <= (int64_t)sizeof slot->small_payload ? slot->small_payload : slot->payload;
}

/* Returns every rank's data of the last step, from byte `at` on. This rank's own is read from its
 * input. */
static struct terms terms_of(const struct shm_slots *shm, const struct piece *piece, int64_t bytes,
                             int64_t at) {
    struct terms terms;
    terms.count = shm->group->ranks;
    for (int32_t rank = 0; rank < terms.count; rank++)
        terms.at[rank] = data_of(shm, rank, shm->step, bytes) + at;
    terms.at[shm->group->rank] = piece->in + at;
    return terms;
}

static opdock_status one_shot(struct shm_slots *shm, const struct piece *piece, int64_t bytes) {
    memcpy(data_of(shm, shm->group->rank, shm->step + 1, bytes), piece->in, (size_t)bytes);
    const opdock_status status = shm_slots_step(shm, piece->job, piece->signature);
    if (status != OPDOCK_OK)
        return status;
    const struct terms terms = terms_of(shm, piece, bytes, 0);
    isa_of(piece->job)->collective->add(piece->type, piece->out, &terms, bytes, piece->stream);
    return OPDOCK_OK;
}

static opdock_status two_shot(struct shm_slots *shm, const struct piece *piece, int64_t bytes) {
    const struct isa *isa = isa_of(piece->job);
    const int32_t own = shm->group->rank;
    const int64_t share = round_up(divide_up(bytes, shm->group->ranks), LINE_BYTES);
    const int64_t from = least_of(own * share, bytes);
    const int64_t to = least_of(from + share, bytes);
    char *copy = data_of(shm, own, shm->step + 1, bytes);
    memcpy(copy, piece->in, (size_t)from);
    memcpy(copy + to, piece->in + to, (size_t)(bytes - to));
    opdock_status status = shm_slots_step(shm, piece->job, piece->signature);
    if (status != OPDOCK_OK)
        return status;
    const struct terms terms = terms_of(shm, piece, bytes, from);
    isa->collective->add(piece->type, data_of(shm, own, shm->step + 1, bytes), &terms, to - from,
                         false);
    status = shm_slots_step(shm, piece->job, piece->signature);
    for (int32_t rank = 0; rank * share < bytes && status == OPDOCK_OK; rank++)
        isa->store_bytes(piece->out + rank * share, data_of(shm, rank, shm->step, bytes),
                         least_of(share, bytes - rank * share), piece->stream);
    return status;
}

static opdock_status sum(struct channel *channel, const struct piece *piece) {
    struct shm_slots *shm = &((struct shared *)channel)->shm;
    const int32_t ranks = shm->group->ranks;
    const int64_t bytes = piece->count * opdock_type_size(piece->type);
    return ranks <= 2 || bytes * (ranks - 1) <= ONE_SHOT_BYTES ? one_shot(shm, piece, bytes)
                                                               : two_shot(shm, piece, bytes);
}

static void close_shared(void *link) {
    struct shared *shared = link;
    shm_slots_close(&shared->shm);
    free(shared->channel.stages[0]);
    free(shared);
}

static opdock_status open_shared(const opdock_job *job, const opdock_setup *setup, void **link) {
    const int64_t fitting = (int64_t)job->group->workspace_bytes / (SLOTS + 2) - PAGE_BYTES;
    const int64_t max_bytes = least_of(fitting / PAGE_BYTES * PAGE_BYTES, LARGEST_PIECE_BYTES);
    struct shared *shared = aligned_alloc(LINE_BYTES, sizeof *shared);
    char *stages = aligned_alloc(PAGE_BYTES, 2 * (size_t)max_bytes);
    if (!shared || !stages) {
        free(shared);
        free(stages);
        return job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    }
    shared->channel = (struct channel){
        .sum = sum, .max_bytes = max_bytes, .cached = true, .stages = {stages, stages + max_bytes}};
    const opdock_status status = shm_slots_open(&shared->shm, job, setup, max_bytes);
    if (status == OPDOCK_OK)
        *link = shared;
    else
        close_shared(shared);
    return status;
}

static opdock_status check(void *link) {
    const struct shared *shared = link;
    if (shared->shm.generation != fork_generation())
        return shared->shm.host->fail(OPDOCK_ERROR_COMM,
                                      "the communicator does not survive a fork");
    return shm_slots_status(&shared->shm);
}

static void abort_shared(void *link) {
    const struct shared *shared = link;
    const struct shm_slots *shm = &shared->shm;
    if (shm->generation == fork_generation())
        shm_slots_fail(shm, OPDOCK_FAULT(OPDOCK_ABORTED, shm->group->rank, shm->group->rank));
}

const opdock_transport shared_transport = {.size = sizeof shared_transport,
                                           .name = "shared",
                                           .open = open_shared,
                                           .check = check,
                                           .abort = abort_shared,
                                           .close = close_shared};
