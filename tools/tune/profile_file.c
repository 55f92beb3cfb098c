/* Reads and replaces a profile's file. Only the library parses and validates it. */
#include "tune/tune.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* A missing file, a pipe or a device reads as an empty profile. */
static enum exit_status read_old(const struct destination *to, struct json *root) {
    char *text = NULL;
    if (!to->file || access(to->file, F_OK) != 0)
        return EXIT_DONE;
    if (opdock_profile_read(to->file, &text) != OPDOCK_OK)
        return print_error(EXIT_USAGE, "%s; the file is left as it is", opdock_last_error());
    *root = json_parse(text);
    opdock_text_free(text);
    return EXIT_DONE;
}

/* Appending a second profile to a first, as `>>` would, leaves neither readable. */
static bool appends_to_profile(const struct destination *to) {
    struct stat file;
    char *path = format_string("/proc/self/fd/%d", to->descriptor);
    char *text = NULL;
    const bool appends = fstat(to->descriptor, &file) == 0 && S_ISREG(file.st_mode) &&
                         opdock_profile_read(path, &text) == OPDOCK_OK && strstr(text, "\"kind\"");
    opdock_text_free(text);
    free(path);
    return appends;
}

enum exit_status profile_read(const struct destination *to, struct json *root) {
    if (appends_to_profile(to))
        return print_error(EXIT_USAGE,
                           "%s would be appended to a profile; to merge, name that with -o alone",
                           to->path);
    return read_old(to, root);
}

/* Runs on several devices may share a file. Its folder is locked, since the file itself is
 * replaced. */
enum exit_status profile_save(const struct session *session, opdock_device *device,
                              const struct destination *to, const struct string_list *new_routes) {
    struct json root = {0};
    const int lock = to->file ? open(to->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (lock >= 0)
        flock(lock, LOCK_EX);
    enum exit_status status = read_old(to, &root);
    if (status == EXIT_DONE) {
        char *text = profile_merge(session, device, root, new_routes);
        status = file_write_text(to, text);
        free(text);
    }
    if (lock >= 0)
        close(lock);
    json_free(root);
    return status;
}
