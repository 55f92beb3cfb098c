/* Sets up the shared memory. It is a memfd of rank 0, which the other ranks open through /proc. It
 * never has a name, so a crash leaves nothing behind. */
#include "shm_slots.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct rank_info {
    int32_t process, file; /* rank 0's pid, and its descriptor of the memfd */
    uint64_t device, inode;
    cpu_set_t processors;
};

static opdock_status fail_errno(const struct shm_slots *shm, const char *doing) {
    return shm->host->fail(OPDOCK_ERROR_UNSUPPORTED, "%s: %s", doing, strerror(errno));
}

static opdock_status create_file(struct shm_slots *shm, struct rank_info *info) {
    struct stat metadata;
    shm->file = memfd_create("opdock", MFD_CLOEXEC);
    if (shm->file < 0 || ftruncate(shm->file, (off_t)shm->bytes) != 0 ||
        fstat(shm->file, &metadata) != 0)
        return fail_errno(shm, "making shared memory");
    *info =
        (struct rank_info){getpid(), shm->file, metadata.st_dev, metadata.st_ino, info->processors};
    return OPDOCK_OK;
}

/* In another PID namespace the path may name an unrelated file, so its identity is checked
 * first. */
static opdock_status open_file(struct shm_slots *shm, const struct rank_info *info) {
    char path[64];
    struct stat metadata;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", info->process, info->file);
    if (stat(path, &metadata) != 0)
        return fail_errno(shm, path);
    if (metadata.st_dev != info->device || metadata.st_ino != info->inode)
        return shm->host->fail(OPDOCK_ERROR_UNSUPPORTED, "rank 0 is in another PID namespace");
    shm->file = open(path, O_RDWR | O_CLOEXEC);
    return shm->file < 0 ? fail_errno(shm, path) : OPDOCK_OK;
}

/* Takes the lock that shows this rank to be alive. A lock lasts while anything refers to its open
 * file description. Here only a mapping that no child inherits does, so the lock ends with this
 * process even if it has forked. */
static opdock_status take_lock(struct shm_slots *shm) {
    struct flock alive = {.l_type = F_WRLCK, .l_start = shm->group->rank, .l_len = 1};
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", shm->file);
    const int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return fail_errno(shm, path);
    void *page = mmap(NULL, PAGE_BYTES, PROT_NONE, MAP_SHARED, file, 0);
    shm->lock = page == MAP_FAILED ? NULL : page;
    const bool held = shm->lock && madvise(page, PAGE_BYTES, MADV_DONTFORK) == 0 &&
                      fcntl(file, F_OFD_SETLK, &alive) == 0;
    const opdock_status status = held ? OPDOCK_OK : fail_errno(shm, "locking shared memory");
    close(file);
    return status;
}

static opdock_status map_and_lock(struct shm_slots *shm) {
    void *memory = mmap(NULL, shm->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, shm->file, 0);
    if (memory == MAP_FAILED)
        return fail_errno(shm, "mapping shared memory");
    shm->header = memory;
    return take_lock(shm);
}

static bool is_oversubscribed(struct rank_info *infos, int32_t ranks) {
    for (int32_t rank = 1; rank < ranks; rank++)
        CPU_OR(&infos->processors, &infos->processors, &infos[rank].processors);
    return CPU_COUNT(&infos->processors) < ranks;
}

opdock_status shm_slots_open(struct shm_slots *shm, const opdock_job *job,
                             const opdock_setup *setup, int64_t data_bytes) {
    const opdock_group *group = job->group;
    struct rank_info own = {0};
    struct rank_info infos[OPDOCK_NODE_RANKS];
    *shm = (struct shm_slots){
        .host = job->host, .group = group, .file = -1, .generation = fork_generation()};
    /* The extra cache lines keep the slots' starts in different cache sets. */
    shm->slot_bytes = (size_t)data_bytes + (size_t)6 * LINE_BYTES;
    shm->bytes = PAGE_BYTES + (size_t)group->ranks * SLOTS * shm->slot_bytes;
    if (sched_getaffinity(0, sizeof own.processors, &own.processors) != 0)
        memset(&own.processors, 0xff, sizeof own.processors); /* too many cores for a cpu_set_t */
    opdock_status status = opdock_demand_one_node(job, setup);
    if (status == OPDOCK_OK && group->rank == 0)
        status = create_file(shm, &own);
    if (status == OPDOCK_OK)
        status = setup->all_gather(setup, &own, sizeof own, infos);
    if (status == OPDOCK_OK && group->rank != 0)
        status = open_file(shm, infos);
    if (status != OPDOCK_OK)
        return status;
    shm->oversubscribed = is_oversubscribed(infos, group->ranks);
    return map_and_lock(shm);
}

void shm_slots_close(struct shm_slots *shm) {
    if (shm->lock && shm->generation == fork_generation())
        munmap(shm->lock, PAGE_BYTES);
    if (shm->header)
        munmap(shm->header, shm->bytes);
    if (shm->file >= 0)
        close(shm->file);
}
