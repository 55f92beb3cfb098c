/* What the tests of linear and attention on the cpu share. */
#ifndef OPDOCK_TESTS_CPU_SUPPORT_H
#define OPDOCK_TESTS_CPU_SUPPORT_H

#include "support/support.h"

/* Puts the plugin with emulated AMX first on the path. */
static inline void emulate_amx(void) {
#ifdef __x86_64__
    write_file("plugins/cpu.yaml",
               format("manifest: 1\nname: cpu\nversion: 1.0.0\nlibrary: '%s'\nabi: '1.1'\n"
                      "devices: cpu",
                      fake_library("emulated_amx")));
#endif
}

static inline void assert_checked(const char *arguments) {
    const struct outcome checked = command(format("check --device cpu %s", arguments));
    ck_assert_msg(checked.status == 0, "%.1500s%.1500s", checked.out, checked.err);
}

#endif
