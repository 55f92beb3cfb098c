/* The disk cache. An entry is a file named by its key's hash. It holds a header, the whole key and
 * the value, so neither a collision nor damage can pass for a hit. It is written under a temporary
 * name and renamed. A power cut may leave it torn, which the checksum then shows. */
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

/* Opens a path only if no other user can have written it. */
static int open_private(int directory, const char *path, int flags, struct stat *metadata) {
    const int file = openat(directory, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | flags);
    if (file < 0 || (fstat(file, metadata) == 0 && metadata->st_uid == geteuid() &&
                     !(metadata->st_mode & (S_IWGRP | S_IWOTH))))
        return file;
    close(file);
    return -1;
}

static int open_folder(const char *folder) {
    struct stat metadata;
    return folder ? open_private(AT_FDCWD, folder, O_DIRECTORY, &metadata) : -1;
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
    struct stat metadata;
    const int directory = open_folder(folder);
    if (directory < 0)
        return NULL;
    name_entry(name, key);
    const int file = open_private(directory, name, O_NOFOLLOW, &metadata);
    close(directory);
    if (file < 0)
        return NULL;
    void *value = read_entry(file, (size_t)metadata.st_size, key, bytes);
    if (value)
        futimens(file, NULL);
    close(file);
    return value;
}

/* Creates nothing inside another user's folder, as under sudo: that user could not use or remove
 * it. */
static void create_folder(const char *folder) {
    char *path = strdup(folder);
    bool within_own = false;
    for (char *end = path; end;) {
        struct stat metadata;
        end = strchr(end + 1, '/');
        if (end)
            *end = '\0';
        if (stat(path, &metadata) == 0)
            within_own = metadata.st_uid == geteuid() || (metadata.st_mode & S_ISVTX);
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

static void write_entry(int directory, const char *key, const void *value, size_t bytes) {
    const struct header header = header_of(key, value, bytes);
    char name[NAME_BYTES];
    char temporary[2 * NAME_BYTES];
    uint64_t unique = 0;
    if (getrandom(&unique, sizeof unique, GRND_NONBLOCK) != sizeof unique)
        return;
    name_entry(name, key);
    snprintf(temporary, sizeof temporary, "%s.%016" PRIx64, name, unique);
    const int file = openat(directory, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return;
    const bool whole = write_all(file, &header, sizeof header) &&
                       write_all(file, key, header.key_bytes) && write_all(file, value, bytes);
    if (close(file) != 0 || !whole || renameat(directory, temporary, directory, name) != 0)
        unlinkat(directory, temporary, 0);
}

/* Temporary files count too, since a writer that was killed leaves one. */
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

static void trim(int directory, uint64_t limit) {
    struct dirent **found = NULL;
    const int count = scandirat(directory, ".", &found, is_entry, NULL);
    struct stored *all = count > 0 ? calloc((size_t)count, sizeof *all) : NULL;
    for (int i = 0; all && i < count; i++) {
        struct stat metadata = {0};
        fstatat(directory, found[i]->d_name, &metadata, AT_SYMLINK_NOFOLLOW);
        all[i] = (struct stored){found[i], metadata.st_mtim, (uint64_t)metadata.st_size};
    }
    if (all)
        qsort(all, (size_t)count, sizeof *all, newest_first);
    uint64_t total = 0;
    for (int i = 0; all && i < count; i++) {
        total += all[i].bytes;
        if (total > limit)
            unlinkat(directory, all[i].found->d_name, 0);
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
    const int directory = open_folder(folder);
    if (directory < 0)
        return;
    write_entry(directory, key, value, bytes);
    trim(directory, limit);
    close(directory);
}
