/* The plugin as a whole: what its library exports and links, and whether its devices open. */
#include "check/rules.h"

#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A copy with a NUL after it, to be freed; NULL if the file does not hold those bytes. */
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
static bool is_stray(const ElfW(Sym) * symbol, const char *name) {
    const bool of_the_tools = name[0] == '_' && name[1] != 'Z';
    return symbol->st_shndx != SHN_UNDEF && symbol->st_shndx != SHN_ABS &&
           ELF64_ST_BIND(symbol->st_info) != STB_LOCAL && !of_the_tools &&
           strcmp(name, "opdock_plugin_entry") != 0;
}

static void judge_section(int file, const ElfW(Shdr) * section, const ElfW(Shdr) * strings,
                          struct findings *findings) {
    void *entries = read_part(file, section->sh_offset, section->sh_size);
    char *names = read_part(file, strings->sh_offset, strings->sh_size);
    const char *culprit = NULL;
    if (entries && names && section->sh_type == SHT_DYNSYM) {
        const ElfW(Sym) *symbol = entries;
        for (size_t left = section->sh_size / sizeof *symbol; left--; symbol++)
            if (symbol->st_name < strings->sh_size && is_stray(symbol, names + symbol->st_name))
                culprit = names + symbol->st_name;
        audit_judge(findings, !culprit, 1, "the library also exports \"%s\"",
                    culprit ? culprit : "");
    } else if (entries && names) {
        const ElfW(Dyn) *entry = entries;
        for (size_t left = section->sh_size / sizeof *entry; left--; entry++)
            if (entry->d_tag == DT_NEEDED && entry->d_un.d_val < strings->sh_size &&
                strstr(names + entry->d_un.d_val, "libopdock.so"))
                culprit = names + entry->d_un.d_val;
        audit_judge(findings, !culprit, 1, "the library links %s", culprit ? culprit : "");
    }
    free(entries);
    free(names);
}

/* It has loaded, so it is ELF of this machine. One that has no section headers goes unjudged. */
static void judge_file(const char *path, struct findings *findings) {
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return;
    ElfW(Ehdr) *header = read_part(file, 0, sizeof *header);
    ElfW(Shdr) *sections =
        header ? read_part(file, header->e_shoff, header->e_shnum * sizeof *sections) : NULL;
    for (size_t i = 0; sections && i < header->e_shnum; i++)
        if ((sections[i].sh_type == SHT_DYNSYM || sections[i].sh_type == SHT_DYNAMIC) &&
            sections[i].sh_link < header->e_shnum)
            judge_section(file, &sections[i], &sections[sections[i].sh_link], findings);
    free(sections);
    free(header);
    close(file);
}

/* A kind that this machine lacks is no fault, but neither has it been checked. */
static void judge_kind(const struct session *session, const char *kind, struct findings *findings) {
    for (int index = 0;; index++) {
        char *name = formatted("%s:%d", kind, index);
        opdock_device *device = NULL;
        const opdock_status status = opdock_device_open(session->context, name, &device);
        free(name);
        if (status == OPDOCK_ERROR_NOT_FOUND && !index)
            complain(EXIT_DONE, "not checked: %s", opdock_last_error());
        if (status == OPDOCK_ERROR_NOT_FOUND ||
            !audit_judge(findings, status == OPDOCK_OK, 10, "%s", opdock_last_error()))
            return;
    }
}

void audit_library(const struct session *session, struct findings *findings) {
    const struct json plugins = json_get(session->listing, "plugins");
    for (size_t i = 0; i < json_count(plugins); i++) {
        const struct json plugin = json_at(plugins, i);
        const struct json kinds = json_get(plugin, "devices");
        if (strcmp(json_field(plugin, "name"), session->plugin) != 0 ||
            strcmp(json_field(plugin, "state"), "loaded") != 0)
            continue;
        judge_file(json_field(plugin, "library"), findings);
        for (size_t k = 0; k < json_count(kinds) && !session->device_name; k++)
            judge_kind(session, json_text(json_at(kinds, k)), findings);
    }
}
