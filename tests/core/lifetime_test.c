/* The library in a process that loads it over and over, forks, or loses its folders. */
#include "support/support.h"

#include <dirent.h>
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));

struct holdings {
    size_t heap, files, mapped_pages;
};

static struct holdings holdings(void) {
    struct holdings now = {0};
    DIR *files = opendir("/proc/self/fd");
    FILE *pages = fopen("/proc/self/statm", "r");
    ck_assert(files && pages && fscanf(pages, "%zu", &now.mapped_pages) == 1);
    while (readdir(files))
        now.files++;
    closedir(files);
    fclose(pages);
    now.heap = __sanitizer_get_current_allocated_bytes ? __sanitizer_get_current_allocated_bytes()
                                                       : mallinfo2().uordblks;
    return now;
}

static bool load_use_and_unload(void) {
    void *library = dlopen("./copy.so", RTLD_NOW | RTLD_LOCAL);
    void *symbol = library ? dlsym(library, "opdock_get_api") : NULL;
    opdock_get_api_fn *get = NULL;
    memcpy(&get, &symbol, sizeof symbol);
    const opdock_api *api = get ? get(OPDOCK_ABI) : NULL;
    opdock_context *own = NULL;
    opdock_device *cpu = NULL;
    const opdock_op *op = NULL;
    if (!library || !api || api->open("site.yaml", &own) != OPDOCK_OK)
        return false;
    const bool worked = api->device_open(own, "cpu", &cpu) == OPDOCK_OK &&
                        api->op_find(own, "teleport", &op) == OPDOCK_ERROR_NOT_FOUND;
    api->close(own);
    return worked && dlclose(library) == 0 && !dlopen("./copy.so", RTLD_NOW | RTLD_NOLOAD);
}

/* A copy, since this program holds the library itself open. */
START_TEST(a_thousand_loads_leave_nothing_behind) {
    enum { WARM_UP = 20, LOADS = 1000 };
    size_t length = 0;
    const char *bytes = read_file(built("lib/libopdock.so.0"), &length);
    write_bytes("copy.so", bytes, length);
    write_file("site.yaml", "record: cases.txt");
    setenv("OPDOCK_PLUGIN_PATH", built("lib/opdock/plugins"), 1);
    bool worked = true;
    for (int i = 0; i < WARM_UP; i++)
        worked &= load_use_and_unload();
    const struct holdings before = holdings();
    for (int i = 0; i < LOADS; i++)
        worked &= load_use_and_unload();
    const struct holdings after = holdings();
    ck_assert(worked);
    ck_assert_uint_eq(after.files, before.files);
#ifndef OPDOCK_SANITIZED /* which holds on to freed memory, and to notes on each library */
    ck_assert_uint_lt(after.heap,
                      before.heap + (size_t)8 * LOADS); /* a block is 32 bytes or more */
    ck_assert_uint_lt(after.mapped_pages, before.mapped_pages + LOADS / 2);
#endif
}

static int status_of(pid_t child) {
    int status = -1;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    return status;
}

START_TEST(a_child_uses_its_parents_context_and_opens_its_own) {
    add_toy("");
    open_device("", "cpu");
    opdock_case *made = make_case("lt f32[9] 0.5");
    const pid_t child = fork();
    if (!child) {
        opdock_context *own = NULL;
        opdock_device *toy = NULL;
        _exit(call_case(made, NULL) || opdock_device_open(context, "toy", &toy) ||
              opdock_open(NULL, &own) || opdock_device_open(own, "cpu", &toy));
    }
    ck_assert_int_eq(status_of(child), 0);
    ck_assert_str_eq(counted("routes|0"), "(missing)");
}

static void *open_what_hangs(void *status) {
    opdock_device *never = NULL;
    *(opdock_status *)status = opdock_device_open(context, "hangs_loading", &never);
    return NULL;
}

/* The helper that probes is this process's child for as long as the thread has the lock. */
START_TEST(a_fork_while_another_thread_opens_a_device_is_an_error_and_no_hang) {
    add_fake("hangs_loading", "devices: hangs_loading");
    assert_ok(open_config("plugins: {probe: true, probe_seconds: 3}"));
    pthread_t thread;
    opdock_status opened = OPDOCK_OK;
    siginfo_t about;
    ck_assert_int_eq(pthread_create(&thread, NULL, open_what_hangs, &opened), 0);
    while (waitid(P_ALL, 0, &about, WEXITED | WNOHANG | WNOWAIT) != 0)
        usleep(1000);
    const pid_t child = fork();
    const opdock_op *op = NULL;
    if (!child)
        _exit(opdock_op_find(context, "lt", &op) != OPDOCK_ERROR_UNSUPPORTED ||
              !strstr(opdock_last_error(), "at the fork"));
    assert_ok(opdock_op_find(context, "lt", &op));
    ck_assert_int_eq(status_of(child), 0);
    pthread_join(thread, NULL);
    ck_assert_int_eq(opened, OPDOCK_ERROR_NOT_FOUND);
}

START_TEST(the_working_directory_may_be_gone) {
    char *home = keep(getcwd(NULL, 0));
    add_fake("sound", "provides: cpu");
    write_file("site.yaml", "{plugins: {paths: plugins, probe: true}, record: cases.txt}");
    ck_assert(mkdir("doomed", 0755) == 0 && chdir("doomed") == 0 && rmdir("../doomed") == 0);
    setenv("OPDOCK_PLUGIN_PATH", "relative", 1);
    assert_fails(opdock_open("site.yaml", &context), OPDOCK_ERROR_CONFIG,
                 "site.yaml: No such file");
    assert_ok(opdock_open(format("%s/site.yaml", home), &context));
    assert_ok(opdock_device_open(context, "cpu", &device));
    ck_assert_str_eq(explained("copy u8[4]", NULL, "chosen"), "sound/copy");
    assert_contains(listed("warnings|0"), "plugin folder relative");
}

START_TEST(links_may_dangle_or_loop) {
    ck_assert(symlink("nowhere", "plugins/dangling.yaml") == 0 &&
              symlink("loop.yaml", "plugins/loop.yaml") == 0 &&
              symlink("nowhere", "plugins/lost.so") == 0 && symlink("nowhere", "folder") == 0 &&
              symlink("nowhere", "tuned.yaml") == 0);
    write_file("plugins/lost.yaml",
               "{manifest: 1, name: lost, version: 1, abi: 1.0, library: lost.so, provides: cpu}");
    open_device("{plugins: {paths: folder}, profile: tuned.yaml}", "cpu");
    assert_contains(listed("plugins|dangling|reason"), "No such file");
    assert_contains(listed("plugins|loop|reason"), "Too many levels of symbolic links");
    assert_contains(listed("plugins|lost|reason"), "lost.so: No such file");
    assert_contains(listed("warnings|0"), "tuned.yaml does not exist");
    assert_contains(listed("warnings|1"), "folder: No such file");
    assert_ok(call_case(make_case("copy u8[4]"), NULL));
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_thousand_loads_leave_nothing_behind);
    tcase_add_test(tests, a_child_uses_its_parents_context_and_opens_its_own);
    tcase_add_test(tests, a_fork_while_another_thread_opens_a_device_is_an_error_and_no_hang);
    tcase_add_test(tests, the_working_directory_may_be_gone);
    tcase_add_test(tests, links_may_dangle_or_loop);
}
