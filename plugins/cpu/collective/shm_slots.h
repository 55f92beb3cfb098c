/* The memory that the ranks of a node share, and how they synchronise on it.
 *
 * In a step each rank fills its slot, publishes it, and waits for the other ranks to publish
 * theirs. Two alternating slots suffice: a rank that has published a step has finished reading the
 * one before. */
#ifndef OPDOCK_CPU_SHM_SLOTS_H
#define OPDOCK_CPU_SHM_SLOTS_H

#include "plugin.h"

#include <opdock/sdk/collective.h>

#include <stdalign.h>
#include <stdatomic.h>

enum { SLOTS = 2, PAGE_BYTES = 4096 };

/* A small payload shares the cache line of `step`. A larger one starts on the next line. */
struct slot {
    _Atomic uint32_t step;
    uint64_t signature;
    char small_payload[LINE_BYTES - 16];
    char payload[];
};

/* The first page of the shared memory. Each rank's slots follow it. */
struct shm_header {
    _Atomic uint64_t fault;
    _Atomic uint32_t sleepers;
};

struct shm_slots {
    const opdock_host *host;
    const opdock_group *group;
    int file;
    void *lock; /* a mapping that holds this rank's lock on the file for as long as it lives */
    struct shm_header *header;
    size_t bytes, slot_bytes;
    bool oversubscribed; /* ranks outnumber their processors */
    uint32_t step;
    uint32_t generation; /* a forked child inherits this struct, and must not use it */
};

/* Call shm_slots_close afterwards, even if this fails. */
opdock_status shm_slots_open(struct shm_slots *shm, const opdock_job *job,
                             const opdock_setup *setup, int64_t data_bytes);
void shm_slots_close(struct shm_slots *shm);
/* Records the fault, unless some rank has already recorded one. */
void shm_slots_fail(const struct shm_slots *shm, uint64_t fault);
/* Publishes this rank's slot for the next step, and waits for the other ranks' slots. */
opdock_status shm_slots_step(struct shm_slots *shm, const opdock_job *job, uint64_t signature);

static inline struct slot *slot_of(const struct shm_slots *shm, int32_t rank, uint32_t step) {
    return (struct slot *)((char *)shm->header + PAGE_BYTES +
                           ((size_t)rank * SLOTS + step % SLOTS) * shm->slot_bytes);
}

static inline opdock_status shm_slots_status(const struct shm_slots *shm) {
    const uint64_t fault = atomic_load_explicit(&shm->header->fault, memory_order_relaxed);
    return fault ? opdock_fault_status(shm->host, fault) : OPDOCK_OK;
}

#endif
