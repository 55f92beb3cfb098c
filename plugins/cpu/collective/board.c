/* Sets the board up. It is a memfd of rank 0's, which the others open through /proc. It never has a
 * name, so a crash leaves nothing behind. */
#include "board.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct card {
    int32_t process, file; /* rank 0's */
    uint64_t device, inode;
    cpu_set_t processors;
};

static opdock_status refuse(const struct board *board, const char *doing) {
    return board->host->fail(OPDOCK_ERROR_UNSUPPORTED, "%s: %s", doing, strerror(errno));
}

static opdock_status create_file(struct board *board, struct card *card) {
    struct stat about;
    board->file = memfd_create("opdock", MFD_CLOEXEC);
    if (board->file < 0 || ftruncate(board->file, (off_t)board->bytes) != 0 ||
        fstat(board->file, &about) != 0)
        return refuse(board, "making shared memory");
    *card = (struct card){getpid(), board->file, about.st_dev, about.st_ino, card->processors};
    return OPDOCK_OK;
}

/* In another PID namespace the path may be a stranger's file, so it is looked at first. */
static opdock_status open_file(struct board *board, const struct card *card) {
    char path[64];
    struct stat about;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", card->process, card->file);
    if (stat(path, &about) != 0)
        return refuse(board, path);
    if (about.st_dev != card->device || about.st_ino != card->inode)
        return board->host->fail(OPDOCK_ERROR_UNSUPPORTED, "rank 0 is in another PID namespace");
    board->file = open(path, O_RDWR | O_CLOEXEC);
    return board->file < 0 ? refuse(board, path) : OPDOCK_OK;
}

/* A lock lasts while anything refers to the opening of the file that took it. Here that is only a
 * mapping which no child inherits, so the lock ends with this process, whatever it has forked. */
static opdock_status take_lock(struct board *board) {
    struct flock alive = {.l_type = F_WRLCK, .l_start = board->group->rank, .l_len = 1};
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", board->file);
    const int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return refuse(board, path);
    void *page = mmap(NULL, PAGE_BYTES, PROT_NONE, MAP_SHARED, file, 0);
    board->lock = page == MAP_FAILED ? NULL : page;
    const bool held = board->lock && madvise(page, PAGE_BYTES, MADV_DONTFORK) == 0 &&
                      fcntl(file, F_OFD_SETLK, &alive) == 0;
    const opdock_status status = held ? OPDOCK_OK : refuse(board, "locking shared memory");
    close(file);
    return status;
}

static opdock_status join(struct board *board) {
    void *memory = mmap(NULL, board->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, board->file, 0);
    if (memory == MAP_FAILED)
        return refuse(board, "mapping shared memory");
    board->notices = memory;
    return take_lock(board);
}

static bool are_crowded(struct card *cards, int32_t ranks) {
    for (int32_t rank = 1; rank < ranks; rank++)
        CPU_OR(&cards->processors, &cards->processors, &cards[rank].processors);
    return CPU_COUNT(&cards->processors) < ranks;
}

opdock_status board_open(struct board *board, const opdock_job *job, const opdock_setup *setup,
                         int64_t data_bytes) {
    const opdock_group *group = job->group;
    struct card own = {0};
    struct card cards[OPDOCK_NODE_RANKS];
    *board = (struct board){
        .host = job->host, .group = group, .file = -1, .generation = fork_generation()};
    /* The odd lines keep the slots' starts in different sets of the cache. */
    board->slot_bytes = (size_t)data_bytes + (size_t)6 * LINE_BYTES;
    board->bytes = PAGE_BYTES + (size_t)group->ranks * SLOTS * board->slot_bytes;
    if (sched_getaffinity(0, sizeof own.processors, &own.processors) != 0)
        memset(&own.processors, 0xff, sizeof own.processors); /* there are too many to list */
    opdock_status status = opdock_demand_one_node(job, setup);
    if (status == OPDOCK_OK && group->rank == 0)
        status = create_file(board, &own);
    if (status == OPDOCK_OK)
        status = setup->all_gather(setup, &own, sizeof own, cards);
    if (status == OPDOCK_OK && group->rank != 0)
        status = open_file(board, cards);
    if (status != OPDOCK_OK)
        return status;
    board->crowded = are_crowded(cards, group->ranks);
    return join(board);
}

void board_close(struct board *board) {
    if (board->lock && board->generation == fork_generation())
        munmap(board->lock, PAGE_BYTES);
    if (board->notices)
        munmap(board->notices, board->bytes);
    if (board->file >= 0)
        close(board->file);
}
