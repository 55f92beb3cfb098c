/* Rules 1 and 10: tests what a plugin's library exports and links, and that its devices open. */
#include "check/rules.h"

#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Returns a copy of the bytes with a NUL after it, or NULL if the file is too short. The caller
 * frees it. */
static void *read_part(int file, uint64_t offset, uint64_t bytes) {
    const uint64_t size = (uint64_t)lseek(file, 0, SEEK_END);
    if (offset > size || bytes > size - offset)
        return NULL;
    char *part = must(calloc(bytes + 1, 1));
    if (pread(file, part, bytes, (off_t)offset) == (ssize_t)bytes)
        return part;
    free(part);
    return NULL;
}

/* Linkers and sanitizers define names of their own, which start with an underscore. */
static bool is_extra_export(const ElfW(Sym) * symbol, const char *name) {
    const bool from_toolchain = name[0] == '_' && name[1] != 'Z';
    return symbol->st_shndx != SHN_UNDEF && symbol->st_shndx != SHN_ABS &&
           ELF64_ST_BIND(symbol->st_info) != STB_LOCAL && !from_toolchain &&
           strcmp(name, "opdock_plugin_entry") != 0;
}

static void test_section(int file, const ElfW(Shdr) * section, const ElfW(Shdr) * strings,
                         struct rule_results *results) {
    void *entries = read_part(file, section->sh_offset, section->sh_size);
    char *names = read_part(file, strings->sh_offset, strings->sh_size);
    const char *offender = NULL;
    if (entries && names && section->sh_type == SHT_DYNSYM) {
        const ElfW(Sym) *symbol = entries;
        for (size_t left = section->sh_size / sizeof *symbol; left--; symbol++)
            if (symbol->st_name < strings->sh_size &&
                is_extra_export(symbol, names + symbol->st_name))
                offender = names + symbol->st_name;
        rule_expect(results, !offender, 1, "the library also exports \"%s\"",
                    offender ? offender : "");
    } else if (entries && names) {
        const ElfW(Dyn) *entry = entries;
        for (size_t left = section->sh_size / sizeof *entry; left--; entry++)
            if (entry->d_tag == DT_NEEDED && entry->d_un.d_val < strings->sh_size &&
                strstr(names + entry->d_un.d_val, "libopdock.so"))
                offender = names + entry->d_un.d_val;
        rule_expect(results, !offender, 1, "the library links %s", offender ? offender : "");
    }
    free(entries);
    free(names);
}

/* The library has loaded, so it is native ELF. One without section headers is not tested. */
static void test_library_file(const char *path, struct rule_results *results) {
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return;
    ElfW(Ehdr) *header = read_part(file, 0, sizeof *header);
    ElfW(Shdr) *sections =
        header ? read_part(file, header->e_shoff, header->e_shnum * sizeof *sections) : NULL;
    for (size_t i = 0; sections && i < header->e_shnum; i++)
        if ((sections[i].sh_type == SHT_DYNSYM || sections[i].sh_type == SHT_DYNAMIC) &&
            sections[i].sh_link < header->e_shnum)
            test_section(file, &sections[i], &sections[sections[i].sh_link], results);
    free(sections);
    free(header);
    close(file);
}

/* A kind of device that this machine lacks is no failure, but is reported as not checked. */
static void test_devices_open(const struct session *session, const char *kind,
                              struct rule_results *results) {
    for (int index = 0;; index++) {
        char *name = format_string("%s:%d", kind, index);
        opdock_device *device = NULL;
        const opdock_status status = opdock_device_open(session->context, name, &device);
        free(name);
        if (status == OPDOCK_ERROR_NOT_FOUND && !index)
            print_error(EXIT_DONE, "not checked: %s", opdock_last_error());
        if (status == OPDOCK_ERROR_NOT_FOUND ||
            !rule_expect(results, status == OPDOCK_OK, 10, "%s", opdock_last_error()))
            return;
    }
}

void check_library_rules(const struct session *session, struct rule_results *results) {
    const struct json plugins = json_get(session->listing, "plugins");
    for (size_t i = 0; i < json_count(plugins); i++) {
        const struct json plugin = json_at(plugins, i);
        const struct json kinds = json_get(plugin, "devices");
        if (strcmp(json_field(plugin, "name"), session->plugin) != 0 ||
            strcmp(json_field(plugin, "state"), "loaded") != 0)
            continue;
        test_library_file(json_field(plugin, "library"), results);
        for (size_t k = 0; k < json_count(kinds) && !session->device_name; k++)
            test_devices_open(session, json_text(json_at(kinds, k)), results);
    }
}
