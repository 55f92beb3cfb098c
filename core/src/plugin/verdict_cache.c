/* Remembers what probes found, in the user's cache folder, so that a plugin is probed only once.
 *
 * A verdict is its kind and its time, and then a failure's message, or a line with the stamp of
 * each library that the probe program had loaded. A pass holds until one of those changes. The
 * other kinds may be the machine's fault, so they hold only for a while. */
#include "plugin/plugin.h"

#include <opdock/sdk/cache.h>
#include <opdock/sdk/hash.h>
#include <opdock/sdk/text.h>

#include <fcntl.h>
#include <inttypes.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { PASS = '+', PARTIAL_PASS = '~', FAILURE = '-' };
enum { RETRY_SECONDS = 300, CACHE_BYTES = 256 << 10 };

static uint64_t add_text(uint64_t hash, const char *text) {
    return opdock_hash(hash, text ? text : "", text ? strlen(text) + 1 : 1);
}

/* The id of the boot tells apart machines that share a home folder, and their kernels, drivers and
 * hardware. The loader's cache and variables decide which libraries a plugin gets. */
struct verdict_key verdict_key(const char *program, const char *const *facts, size_t count,
                               double seconds) {
    char boot[40] = "";
    const int file = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        if (read(file, boot, sizeof boot - 1) < 0)
            boot[0] = '\0';
        close(file);
    }
    char machine[128];
    snprintf(machine, sizeof machine, "%s %" PRIx64 " %" PRIx64 " %g", boot, file_stamp_at(program),
             file_stamp_at("/etc/ld.so.cache"), seconds);
    uint64_t hash = add_text(1, machine);
    hash = add_text(hash, secure_getenv("LD_LIBRARY_PATH"));
    hash = add_text(hash, secure_getenv("LD_PRELOAD"));
    for (size_t i = 0; i < count; i++)
        hash = add_text(hash, facts[i]);
    struct verdict_key key;
    snprintf(key.text, sizeof key.text, "%016" PRIx64, hash);
    return key;
}

static bool libraries_are_unchanged(char *lines) {
    for (char *line = NULL; (line = strsep(&lines, "\n")) && *line;) {
        char *path = NULL;
        const uint64_t stamp = strtoull(line, &path, 16);
        if (*path != ' ' || file_stamp_at(path + 1) != stamp)
            return false;
    }
    return true;
}

static bool read_verdict(char *text, opdock_status *status) {
    char *rest = NULL;
    const uint64_t age = (uint64_t)time(NULL) - strtoull(text + 1, &rest, 10);
    if (*rest != ' ' || (*text != PASS && age >= RETRY_SECONDS))
        return false;
    *status = OPDOCK_OK;
    if (*text != FAILURE)
        return libraries_are_unchanged(rest + 1);
    *status = FAIL(OPDOCK_ERROR_PLUGIN, "%s; it is tried again in %d s, or with \"probe: true\"",
                   rest + 1, RETRY_SECONDS - (int)age);
    return true;
}

bool verdict_recall(const char *key, opdock_status *status) {
    size_t bytes = 0;
    char *folder = opdock_cache_folder("probes");
    char *text = opdock_cache_load(folder, key, &bytes);
    const bool known = text && bytes > 1 && !text[bytes - 1] && read_verdict(text, status);
    free(text);
    free(folder);
    return known;
}

static void store(const char *key, opdock_text *verdict) {
    char *folder = opdock_cache_folder("probes");
    char *text = opdock_text_take(verdict);
    if (text)
        opdock_cache_store(folder, key, text, strlen(text) + 1, CACHE_BYTES);
    free(text);
    free(folder);
}

/* What came in with a pinned plugin has a prefix from dlopen.c, which only this process knows. */
static int add_library(struct dl_phdr_info *library, size_t size, void *verdict) {
    static const char prefix[] = "/proc/self/fd/";
    const char *path = library->dlpi_name;
    (void)size;
    if (strncmp(path, prefix, strlen(prefix)) == 0)
        path = strchrnul(path + strlen(prefix), '/');
    if (strchr(path, '/'))
        opdock_text_add(verdict, "%" PRIx64 " %s\n", file_stamp_at(path), path);
    return 0;
}

void verdict_store_pass(const char *key, bool whole) {
    opdock_text verdict = {0};
    opdock_text_add(&verdict, "%c%" PRIu64 " ", whole ? PASS : PARTIAL_PASS, (uint64_t)time(NULL));
    dl_iterate_phdr(add_library, &verdict);
    store(key, &verdict);
}

void verdict_store_failure(const char *key, const char *message) {
    opdock_text verdict = {0};
    opdock_text_add(&verdict, "%c%" PRIu64 " %s", FAILURE, (uint64_t)time(NULL), message);
    store(key, &verdict);
}
