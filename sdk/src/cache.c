/* An entry is a file named by its key's hash. It holds a header, the whole key and the value, so
 * neither a collision nor damage can pass for a hit. It is written under a longer name and renamed;
 * a power cut may leave it torn, which the checksum then shows. */
#include <opdock/sdk/cache.h>
#include <opdock/sdk/hash.h>

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAGIC "opdock1\n"
#define SUFFIX ".kernel"
enum { HASH_DIGITS = 16, NAME_BYTES = 48, LARGEST_ENTRY = 1 << 30 };

struct header {
    char magic[sizeof MAGIC - 1];
    uint64_t key_bytes, value_bytes, checksum;
};

static uint64_t hash_of(const void *bytes, size_t count) {
    return opdock_hash(0xcbf29ce484222325U, bytes, count);
}

static struct header header_of(const char *key, const void *value, size_t bytes) {
    struct header header = {
        .key_bytes = strlen(key), .value_bytes = bytes, .checksum = hash_of(value, bytes)};
    memcpy(header.magic, MAGIC, sizeof header.magic);
    return header;
}

static void name_entry(char *name, const char *key) {
    snprintf(name, NAME_BYTES, "%016" PRIx64 SUFFIX, hash_of(key, strlen(key)));
}

char *opdock_cache_folder(const char *name) {
    const char *base = secure_getenv("XDG_CACHE_HOME");
    const bool given = base && *base == '/';
    char *folder = NULL;
    base = given ? base : secure_getenv("HOME");
    if (!base || *base != '/' ||
        asprintf(&folder, "%s%s/opdock/%s", base, given ? "" : "/.cache", name) < 0)
        return NULL;
    return folder;
}

/* Opens what only this user can have written. */
static int open_private(int within, const char *path, int flags, struct stat *about) {
    const int file = openat(within, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | flags);
    if (file < 0 || (fstat(file, about) == 0 && about->st_uid == geteuid() &&
                     !(about->st_mode & (S_IWGRP | S_IWOTH))))
        return file;
    close(file);
    return -1;
}

static int open_folder(const char *folder) {
    struct stat about;
    return folder ? open_private(AT_FDCWD, folder, O_DIRECTORY, &about) : -1;
}

/* Returns the value, moved to the start of the entry's memory. */
static void *read_entry(int file, size_t size, const char *key, size_t *bytes) {
    const size_t before = sizeof(struct header) + strlen(key);
    char *entry = size > before && size <= LARGEST_ENTRY ? malloc(size) : NULL;
    if (entry && read(file, entry, size) == (ssize_t)size) {
        const struct header header = header_of(key, entry + before, size - before);
        if (memcmp(entry, &header, sizeof header) == 0 &&
            memcmp(entry + sizeof header, key, header.key_bytes) == 0) {
            *bytes = size - before;
            return memmove(entry, entry + before, *bytes);
        }
    }
    free(entry);
    return NULL;
}

void *opdock_cache_load(const char *folder, const char *key, size_t *bytes) {
    char name[NAME_BYTES];
    struct stat about;
    const int within = open_folder(folder);
    if (within < 0)
        return NULL;
    name_entry(name, key);
    const int file = open_private(within, name, O_NOFOLLOW, &about);
    close(within);
    if (file < 0)
        return NULL;
    void *value = read_entry(file, (size_t)about.st_size, key, bytes);
    if (value)
        futimens(file, NULL);
    close(file);
    return value;
}

/* Not within another user's folder, as under sudo, where that user could not use or remove it. */
static void create_folder(const char *folder) {
    char *path = strdup(folder);
    bool within_own = false;
    for (char *end = path; end;) {
        struct stat about;
        end = strchr(end + 1, '/');
        if (end)
            *end = '\0';
        if (stat(path, &about) == 0)
            within_own = about.st_uid == geteuid() || (about.st_mode & S_ISVTX);
        else if (within_own)
            mkdir(path, S_IRWXU);
        if (end)
            *end = '/';
    }
    free(path);
}

static bool write_all(int file, const void *bytes, size_t count) {
    return write(file, bytes, count) == (ssize_t)count;
}

static void write_entry(int within, const char *key, const void *value, size_t bytes) {
    const struct header header = header_of(key, value, bytes);
    char name[NAME_BYTES];
    char draft[2 * NAME_BYTES];
    uint64_t unique = 0;
    if (getrandom(&unique, sizeof unique, GRND_NONBLOCK) != sizeof unique)
        return;
    name_entry(name, key);
    snprintf(draft, sizeof draft, "%s.%016" PRIx64, name, unique);
    const int file = openat(within, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return;
    const bool whole = write_all(file, &header, sizeof header) &&
                       write_all(file, key, header.key_bytes) && write_all(file, value, bytes);
    if (close(file) != 0 || !whole || renameat(within, draft, within, name) != 0)
        unlinkat(within, draft, 0);
}

/* Drafts count too, since a writer that was killed leaves one. */
static int is_entry(const struct dirent *found) {
    return strspn(found->d_name, "0123456789abcdef") == HASH_DIGITS &&
           strncmp(found->d_name + HASH_DIGITS, SUFFIX, strlen(SUFFIX)) == 0;
}

struct stored {
    struct dirent *found;
    struct timespec used;
    uint64_t bytes;
};

static int newest_first(const void *left, const void *right) {
    const struct timespec *a = &((const struct stored *)left)->used;
    const struct timespec *b = &((const struct stored *)right)->used;
    if (a->tv_sec != b->tv_sec)
        return a->tv_sec > b->tv_sec ? -1 : 1;
    return (a->tv_nsec < b->tv_nsec) - (a->tv_nsec > b->tv_nsec);
}

static void trim(int within, uint64_t limit) {
    struct dirent **found = NULL;
    const int count = scandirat(within, ".", &found, is_entry, NULL);
    struct stored *all = count > 0 ? calloc((size_t)count, sizeof *all) : NULL;
    for (int i = 0; all && i < count; i++) {
        struct stat about = {0};
        fstatat(within, found[i]->d_name, &about, AT_SYMLINK_NOFOLLOW);
        all[i] = (struct stored){found[i], about.st_mtim, (uint64_t)about.st_size};
    }
    if (all)
        qsort(all, (size_t)count, sizeof *all, newest_first);
    uint64_t total = 0;
    for (int i = 0; all && i < count; i++) {
        total += all[i].bytes;
        if (total > limit)
            unlinkat(within, all[i].found->d_name, 0);
    }
    for (int i = 0; i < count; i++)
        free(found[i]);
    free(found);
    free(all);
}

void opdock_cache_store(const char *folder, const char *key, const void *value, size_t bytes,
                        uint64_t limit) {
    const uint64_t size = sizeof(struct header) + strlen(key) + bytes;
    if (!folder || size > limit || size > LARGEST_ENTRY)
        return;
    create_folder(folder);
    const int within = open_folder(folder);
    if (within < 0)
        return;
    write_entry(within, key, value, bytes);
    trim(within, limit);
    close(within);
}
