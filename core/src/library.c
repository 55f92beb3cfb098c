/* Checks what a manifest requires, then opens its library. OPDOCK_ERROR_UNSUPPORTED means that the
 * plugin is not for this machine. */
#include "engine.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

opdock_status file_check(const char *path) {
    struct stat file;
    if (stat(path, &file) != 0)
        return fail_errno(OPDOCK_ERROR_PLUGIN, path);
    if (!S_ISREG(file.st_mode))
        return FAIL(OPDOCK_ERROR_PLUGIN, "%s: not a regular file", path);
    if (file.st_mode & S_IWOTH)
        return FAIL(OPDOCK_ERROR_PLUGIN, "%s: refused, as it is world-writable; chmod o-w", path);
    return OPDOCK_OK;
}

static opdock_status check_arch(struct nodes archs) {
    struct utsname machine;
    if (!archs.count || uname(&machine) != 0 || nodes_contain(archs, machine.machine))
        return OPDOCK_OK;
    return FAIL(OPDOCK_ERROR_UNSUPPORTED, "requires arch %s, and this machine is %s",
                archs.items[0]->text, machine.machine);
}

static bool lists_word(const char *line, const char *word) {
    size_t length = strlen(word);
    for (const char *at = strchr(line, ' '); at; at = strchr(at + 1, ' '))
        if (strncasecmp(at + 1, word, length) == 0 && strchr(" \n", at[1 + length]))
            return true;
    return false;
}

/* Features go by the names in /proc/cpuinfo, which serves every architecture. */
static opdock_status check_cpu(struct nodes features) {
    if (!features.count)
        return OPDOCK_OK;
    FILE *file = fopen("/proc/cpuinfo", "re");
    char *line = NULL;
    size_t capacity = 0;
    bool found = false;
    while (file && !found && getline(&line, &capacity, file) > 0)
        found = has_stem(line, "flags", '\t') || has_stem(line, "Features", '\t');
    opdock_status status = OPDOCK_OK;
    for (size_t i = 0; i < features.count && status == OPDOCK_OK; i++)
        if (!found || !lists_word(line, features.items[i]->text))
            status = FAIL(OPDOCK_ERROR_UNSUPPORTED,
                          "requires the CPU feature %s, which /proc/cpuinfo does not list",
                          features.items[i]->text);
    free(line);
    if (file)
        fclose(file);
    return status;
}

/* They stay open, since the plugin is about to use them. */
static opdock_status check_libraries(struct nodes libraries) {
    for (size_t i = 0; i < libraries.count; i++)
        if (!dlopen(libraries.items[i]->text, RTLD_LAZY | RTLD_LOCAL))
            return FAIL(OPDOCK_ERROR_UNSUPPORTED, "requires %s", dlerror());
    return OPDOCK_OK;
}

/* dlopen maps a file that was cut short and dies of SIGBUS. Other damage it reports itself. */
static bool is_truncated(const char *path) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    uint64_t size = (uint64_t)lseek(file, 0, SEEK_END);
    ElfW(Ehdr) header;
    ElfW(Phdr) segment;
    bool truncated = false;
    if (pread(file, &header, sizeof header, 0) == sizeof header &&
        memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_phentsize == sizeof segment) {
        for (size_t i = 0; i < header.e_phnum && !truncated; i++) {
            off_t at = (off_t)(header.e_phoff + i * sizeof segment);
            truncated = pread(file, &segment, sizeof segment, at) != sizeof segment ||
                        segment.p_offset > size || segment.p_filesz > size - segment.p_offset;
        }
    }
    close(file);
    return truncated;
}

opdock_status library_open(const struct plugin *plugin, const opdock_plugin **def) {
    TRY(check_arch(plugin->archs));
    TRY(check_cpu(plugin->cpu_features));
    TRY(check_libraries(plugin->libraries));
    TRY(file_check(plugin->library));
    if (is_truncated(plugin->library))
        return FAIL(OPDOCK_ERROR_PLUGIN, "%s: the file is truncated", plugin->library);
    /* Never closed: threads and exit handlers that it started may outlive the context. */
    void *handle = dlopen(plugin->library, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        return FAIL(OPDOCK_ERROR_PLUGIN, "%s", dlerror());
    void *symbol = dlsym(handle, "opdock_plugin_entry");
    if (!symbol)
        return FAIL(OPDOCK_ERROR_PLUGIN, "rule 1: %s does not export opdock_plugin_entry",
                    plugin->library);
    __typeof__(opdock_plugin_entry) *entry = NULL;
    memcpy(&entry, &symbol, sizeof symbol);
    *def = NULL;
    opdock_status status = entry(&host_services, def);
    if (status != OPDOCK_OK)
        return BLAME(status == OPDOCK_ERROR_UNSUPPORTED ? status : OPDOCK_ERROR_PLUGIN,
                     "opdock_plugin_entry");
    return *def ? OPDOCK_OK : FAIL(OPDOCK_ERROR_PLUGIN, "opdock_plugin_entry gave no plugin");
}
