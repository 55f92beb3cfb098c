/* Checks what a manifest requires, and opens its library. OPDOCK_ERROR_UNSUPPORTED means that the
 * plugin is not for this machine. */
#include "plugin/plugin.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

static opdock_status check_arch(struct nodes archs) {
    struct utsname machine;
    if (!archs.count || uname(&machine) != 0 || nodes_contain(archs, machine.machine))
        return OPDOCK_OK;
    return FAIL(OPDOCK_ERROR_UNSUPPORTED, "requires arch %s, and this machine is %s",
                archs.items[0]->text, machine.machine);
}

static bool lists_feature(const char *line, const char *feature) {
    size_t length = strlen(feature);
    for (const char *at = strchr(line, ' '); at; at = strchr(at + 1, ' '))
        if (strncasecmp(at + 1, feature, length) == 0 && strchr(" \n", at[1 + length]))
            return true;
    return false;
}

/* Features have the names used in /proc/cpuinfo, which exists on every architecture. */
static opdock_status check_cpu(struct nodes features) {
    if (!features.count)
        return OPDOCK_OK;
    FILE *file = fopen("/proc/cpuinfo", "re");
    char *line = NULL;
    size_t capacity = 0;
    bool found = false;
    while (file && !found && getline(&line, &capacity, file) > 0)
        found = has_name_prefix(line, "flags", '\t') || has_name_prefix(line, "Features", '\t');
    opdock_status status = OPDOCK_OK;
    for (size_t i = 0; i < features.count && status == OPDOCK_OK; i++)
        if (!found || !lists_feature(line, features.items[i]->text))
            status = FAIL(OPDOCK_ERROR_UNSUPPORTED,
                          "requires the CPU feature %s, which /proc/cpuinfo does not list",
                          features.items[i]->text);
    free(line);
    if (file)
        fclose(file);
    return status;
}

/* The libraries stay open, since the plugin is about to use them. */
static opdock_status check_libraries(struct nodes libraries) {
    for (size_t i = 0; i < libraries.count; i++)
        if (!dlopen(libraries.items[i]->text, RTLD_LAZY | RTLD_LOCAL))
            return FAIL(OPDOCK_ERROR_UNSUPPORTED, "requires %s", dlerror());
    return OPDOCK_OK;
}

/* dlopen dies of SIGBUS on a truncated file. It reports other damage itself. */
static bool is_truncated(int file, uint64_t size) {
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
    return truncated;
}

static opdock_status open_checked(const struct plugin *plugin, int *descriptor) {
    struct stat file;
    *descriptor = open(plugin->library, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (*descriptor < 0)
        return fail_errno(OPDOCK_ERROR_PLUGIN, plugin->library);
    if (fstat(*descriptor, &file) == 0 && file_stamp(&file) == plugin->library_stamp)
        return OPDOCK_OK;
    close(*descriptor);
    return FAIL(OPDOCK_ERROR_PLUGIN, "%s: it changed after it was checked", plugin->library);
}

opdock_status library_check(const struct config *config, struct plugin *plugin) {
    struct stat file;
    int descriptor = -1;
    TRY(check_arch(plugin->archs));
    TRY(check_cpu(plugin->cpu_features));
    TRY(file_check(plugin->library, &file));
    plugin->library_stamp = file_stamp(&file);
    plugin->pinned = checksum_is_given(config, plugin);
    TRY(open_checked(plugin, &descriptor));
    opdock_status status = OPDOCK_OK;
    if (plugin->pinned)
        status = checksum_verify(config, plugin, descriptor, (size_t)file.st_size);
    if (status == OPDOCK_OK && is_truncated(descriptor, (uint64_t)file.st_size))
        status = FAIL(OPDOCK_ERROR_PLUGIN, "%s: the file is truncated", plugin->library);
    close(descriptor);
    return status;
}

opdock_status library_open(const struct plugin *plugin, void **handle) {
    int descriptor = -1;
    TRY(check_libraries(plugin->libraries));
    TRY(open_checked(plugin, &descriptor));
    const opdock_status status =
        plugin->pinned
            ? dlopen_descriptor(plugin->library, descriptor, plugin->library_stamp, handle)
            : dlopen_path(plugin->library, plugin->library_stamp, handle);
    close(descriptor);
    return status;
}

opdock_status library_enter(const struct plugin *plugin, void *handle, const opdock_plugin **def) {
    void *symbol = dlsym(handle, "opdock_plugin_entry");
    if (!symbol)
        return FAIL(OPDOCK_ERROR_PLUGIN, "rule 1: %s does not export opdock_plugin_entry",
                    plugin->library);
    __typeof__(opdock_plugin_entry) *entry = NULL;
    memcpy(&entry, &symbol, sizeof symbol);
    *def = NULL;
    opdock_status status = entry(&host_services, def);
    if (status != OPDOCK_OK)
        return WRAP_FAILURE(status == OPDOCK_ERROR_UNSUPPORTED ? status : OPDOCK_ERROR_PLUGIN,
                            "opdock_plugin_entry");
    return *def ? OPDOCK_OK : FAIL(OPDOCK_ERROR_PLUGIN, "opdock_plugin_entry gave no plugin");
}
