/* The memory that the ranks of a node share, and their steps on it.
 *
 * In a step each rank fills its slot, posts it, and waits for the others' posts. Two slots in turn
 * suffice: a rank that has posted a step has finished reading the one before. */
#ifndef OPDOCK_CPU_BOARD_H
#define OPDOCK_CPU_BOARD_H

#include "plugin.h"

#include <opdock/sdk/collective.h>

#include <stdalign.h>
#include <stdatomic.h>

enum { SLOTS = 2, PAGE_BYTES = 4096 };

/* A few bytes travel in the cache line of the post, and more start on the next. */
struct slot {
    _Atomic uint32_t step;
    uint64_t signature;
    char few[LINE_BYTES - 16];
    char more[];
};

/* The first page; each rank's slots follow. */
struct notices {
    _Atomic uint64_t fault;
    _Atomic uint32_t sleepers;
};

struct board {
    const opdock_host *host;
    const opdock_group *group;
    int file;
    void *lock; /* a mapping that holds this rank's lock on the file for as long as it lives */
    struct notices *notices;
    size_t bytes, slot_bytes;
    bool crowded; /* ranks outnumber their processors */
    uint32_t step;
    uint32_t generation; /* a forked child has the board too, and must leave it alone */
};

/* `board` is to be closed whatever this returns. */
opdock_status board_open(struct board *board, const opdock_job *job, const opdock_setup *setup,
                         int64_t data_bytes);
void board_close(struct board *board);
/* Keeps the first fault of any rank. */
void board_fail(const struct board *board, uint64_t fault);
/* Posts this rank's slot of the next step, and waits for the others'. */
opdock_status board_step(struct board *board, const opdock_job *job, uint64_t signature);

static inline struct slot *slot_of(const struct board *board, int32_t rank, uint32_t step) {
    return (struct slot *)((char *)board->notices + PAGE_BYTES +
                           ((size_t)rank * SLOTS + step % SLOTS) * board->slot_bytes);
}

static inline opdock_status board_status(const struct board *board) {
    const uint64_t fault = atomic_load_explicit(&board->notices->fault, memory_order_relaxed);
    return fault ? opdock_fault_status(board->host, fault) : OPDOCK_OK;
}

#endif
