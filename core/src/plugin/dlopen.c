/* Has the dynamic loader load one particular file, although it goes only by paths. A library is
 * never closed: its threads and exit handlers may outlive the context. */
#include "plugin/plugin.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MODE = RTLD_NOW | RTLD_LOCAL, STAMP_BITS = 32 };

/* dlopen identifies a loaded library by the text of its path, even if the file has been replaced.
 * So this encodes the stamp in the last separator, as a run of "/" and "./". dlopen then looks at
 * the file, and loads it unless that same file is loaded. */
static opdock_status open_stamped(const char *path, uint64_t stamp, int mode, void **handle) {
    char run[2 * STAMP_BITS + 1];
    char *end = run;
    for (int bit = 0; bit < STAMP_BITS; bit++)
        end = stpcpy(end, stamp >> bit & 1 ? "./" : "/");
    const char *name = strrchr(path, '/') + 1;
    char *stamped = NULL;
    if (asprintf(&stamped, "%.*s%s%s", (int)(name - path), path, run, name) < 0)
        return OUT_OF_MEMORY();
    *handle = dlopen(stamped, mode);
    free(stamped);
    return OPDOCK_OK;
}

opdock_status dlopen_path(const char *path, uint64_t stamp, void **handle) {
    void *known = dlopen(path, MODE | RTLD_NOLOAD);
    if (known) {
        dlclose(known);
        TRY(open_stamped(path, stamp, MODE, handle));
    } else {
        *handle = dlopen(path, MODE);
    }
    return *handle ? OPDOCK_OK : FAIL(OPDOCK_ERROR_PLUGIN, "%s", dlerror());
}

/* ---- Loading an open file ----
 *
 * /proc/self/fd/N names the open file whatever happens to its path, but as a library's name it
 * would break $ORIGIN and dladdr. So the library is loaded from a private mirror of its path, in
 * which it is a link to /proc/self/fd/N, and everything around it is a link to the real thing. The
 * mirror is named through a descriptor too, which afterwards stands for the real root folder. */

/* `folder` ends in a slash. A folder that may be entered but not read gets no links. */
static bool link_entries(int mirror, const char *folder) {
    DIR *entries = opendir(folder);
    bool linked = entries || errno == EACCES;
    for (const struct dirent *entry = NULL; entries && linked && (entry = readdir(entries));) {
        char path[PATH_MAX + NAME_MAX + 1];
        snprintf(path, sizeof path, "%s%s", folder, entry->d_name);
        linked = symlinkat(path, mirror, path + 1) == 0 || errno == EEXIST;
    }
    if (entries)
        closedir(entries);
    return linked;
}

static bool fill_mirror(int mirror, const char *path, const char *open_file) {
    char part[PATH_MAX];
    for (const char *slash = path, *next = NULL; *slash; slash = next) {
        next = strchrnul(slash + 1, '/');
        snprintf(part, sizeof part, "%.*s", (int)(next - path), path);
        if (*next ? mkdirat(mirror, part + 1, S_IRWXU) : symlinkat(open_file, mirror, part + 1))
            return false;
        part[slash - path + 1] = '\0';
        if (!link_entries(mirror, part))
            return false;
    }
    return true;
}

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *walk) {
    (void)file, (void)type, (void)walk;
    return remove(path);
}

static opdock_status open_in_mirror(const char *folder, const char *path, const char *open_file,
                                    uint64_t stamp, void **handle) {
    const int mirror = open(folder, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    const int root = open("/", O_PATH | O_CLOEXEC);
    char name[PATH_MAX + 32];
    snprintf(name, sizeof name, "/proc/self/fd/%d%s", mirror, path);
    opdock_status status = mirror >= 0 && root >= 0 && fill_mirror(mirror, path, open_file)
                               ? open_stamped(name, stamp, MODE, handle)
                               : fail_errno(OPDOCK_ERROR_PLUGIN, folder);
    if (status == OPDOCK_OK && !*handle)
        status = FAIL(OPDOCK_ERROR_PLUGIN, "%s", dlerror());
    if (status == OPDOCK_OK)
        dup3(root, mirror, O_CLOEXEC); /* it stays open, as the library stays loaded */
    else if (mirror >= 0)
        close(mirror);
    if (root >= 0)
        close(root);
    return status;
}

/* Resolves all but the last part of the path, as $ORIGIN does. `real` holds PATH_MAX bytes. */
static bool resolve_folder(const char *path, char *real) {
    const char *name = strrchr(path, '/') + 1;
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s", (int)(name - path), path);
    if (!realpath(folder, real))
        return false;
    const size_t length = real[1] ? strlen(real) : 0;
    snprintf(real + length, PATH_MAX - length, "/%s", name);
    return true;
}

opdock_status dlopen_descriptor(const char *path, int descriptor, uint64_t stamp, void **handle) {
    char open_file[32];
    snprintf(open_file, sizeof open_file, "/proc/self/fd/%d", descriptor);
    TRY(open_stamped(open_file, stamp, MODE | RTLD_NOLOAD, handle));
    if (*handle)
        return OPDOCK_OK;
    char real[PATH_MAX];
    char folder[PATH_MAX];
    const char *temporary = secure_getenv("TMPDIR");
    temporary = temporary && *temporary ? temporary : P_tmpdir;
    snprintf(folder, sizeof folder, "%s/opdock-XXXXXX", temporary);
    if (!resolve_folder(path, real))
        return fail_errno(OPDOCK_ERROR_PLUGIN, path);
    if (!mkdtemp(folder))
        return FAIL(OPDOCK_ERROR_PLUGIN,
                    "%s: loading it by its sha256 needs a folder in %s: %s; set TMPDIR", path,
                    temporary, strerror(errno));
    const opdock_status status = open_in_mirror(folder, real, open_file, stamp, handle);
    nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    return status;
}
