/* Installs the plugin of witness.c in a test's folder, and tells where its code has run. */
#ifndef OPDOCK_TESTS_WITNESS_H
#define OPDOCK_TESTS_WITNESS_H

#include "support/support.h"

#include <sys/stat.h>
#include <unistd.h>

#define ONLY_IN_HOST "witness in host\n"
/* It is probed once to load it, and once to open the cpu. */
#define PROBED "witness in probe\nwitness in host\nwitness in probe\n"

static inline void put_copy(const char *from, const char *to) {
    size_t length = 0;
    const char *bytes = read_file(from, &length);
    write_bytes("staged", bytes, length);
    ck_assert_int_eq(rename("staged", to), 0);
}

static inline void put_witness_manifest(const char *version, const char *more) {
    write_file("staged", format("{manifest: 1, name: witness, version: %s, abi: 1.0, provides: cpu,"
                                " library: witness.so, %s}",
                                version, more));
    ck_assert_int_eq(rename("staged", "plugins/witness.yaml"), 0);
}

/* The verdicts and temporary files stay in the test's folder. */
static inline void install_witness(void) {
    const char *here = keep(getcwd(NULL, 0));
    ck_assert(mkdir("lib", 0755) == 0 && mkdir("tmp", 0755) == 0);
    setenv("XDG_CACHE_HOME", format("%s/cache", here), 1);
    setenv("TMPDIR", format("%s/tmp", here), 1);
    put_copy(fake_library("libruntime"), "lib/libruntime.so");
    put_copy(fake_library("witness"), "plugins/witness.so");
    put_witness_manifest("1.4.0", "");
}

/* The lines that were noted since the last call. */
static inline const char *ran(void) {
    const char *lines = access("ran", F_OK) == 0 ? read_file("ran", NULL) : "";
    remove("ran");
    return lines;
}

/* Opens the cpu in a new process, and returns a field of the plugin's listing. */
static inline const char *witness_after(const char *config, const char *field) {
    write_file("site.yaml", config);
    const struct outcome outcome = command("list --json --config site.yaml");
    ck_assert_msg(outcome.status == 0, "%s", outcome.err);
    return json_path(outcome.out, format("plugins|witness|%s", field));
}

#endif
