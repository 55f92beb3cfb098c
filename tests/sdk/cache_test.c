/* The disk cache. */
#include "support/support.h"

#include <opdock/sdk/cache.h>

#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ROOMY = 1 << 20, NOBODY = 65534 };

static const char *folder(void) {
    return format("%s/deep/er", (char *)keep(getcwd(NULL, 0)));
}

static void store(const char *key, const char *value, uint64_t limit) {
    opdock_cache_store(folder(), key, value, strlen(value) + 1, limit);
}

static const char *loaded(const char *key) {
    size_t bytes = 0;
    char *value = opdock_cache_load(folder(), key, &bytes);
    ck_assert(!value || bytes == strlen(value) + 1);
    return value ? keep(value) : "(miss)";
}

/* The path of the `index`th file, or NULL. */
static const char *file_at(size_t index) {
    glob_t found = {0};
    glob("deep/er/*", 0, NULL, &found);
    const char *path = index < found.gl_pathc ? format("%s", found.gl_pathv[index]) : NULL;
    globfree(&found);
    return path;
}

static struct stat about(const char *path) {
    struct stat answer;
    ck_assert_int_eq(stat(path, &answer), 0);
    return answer;
}

static void make_all_older(void) {
    for (size_t i = 0; file_at(i); i++) {
        struct timespec times[2] = {about(file_at(i)).st_mtim, about(file_at(i)).st_mtim};
        times[1].tv_sec -= 100;
        ck_assert_int_eq(utimensat(AT_FDCWD, file_at(i), times, 0), 0);
    }
}

START_TEST(a_value_comes_back_under_its_own_key_alone) {
    ck_assert_str_eq(loaded("a"), "(miss)");
    store("a", "first", ROOMY);
    store("a", "second", ROOMY);
    ck_assert_str_eq(loaded("a"), "second");
    ck_assert_str_eq(loaded("b"), "(miss)");
    ck_assert(!file_at(1));

    const char *of_a = read_file(file_at(0), NULL);
    const size_t size = (size_t)about(file_at(0)).st_size;
    unlink(file_at(0));
    store("b", "latest", ROOMY);
    write_bytes(file_at(0), of_a, size); /* as if their hashes were equal */
    ck_assert_str_eq(loaded("b"), "(miss)");
}

START_TEST(any_damage_is_a_miss_and_is_written_over) {
    size_t size = 0;
    store("key", "value", ROOMY);
    char *whole = read_file(file_at(0), &size);
    for (size_t at = 0; at < size; at++) {
        write_bytes(file_at(0), whole, at);
        ck_assert_str_eq(loaded("key"), "(miss)");
        whole[at] ^= 0x10;
        write_bytes(file_at(0), whole, size);
        ck_assert_str_eq(loaded("key"), "(miss)");
        whole[at] ^= 0x10;
    }
    const char *path = file_at(0);
    ck_assert(unlink(path) == 0 && mkfifo(path, 0600) == 0);
    ck_assert_str_eq(loaded("key"), "(miss)");
    store("key", "value", ROOMY);
    ck_assert_str_eq(loaded("key"), "value");
}

START_TEST(it_is_private_and_trusts_nothing_that_is_not) {
    umask(0);
    store("key", "value", ROOMY);
    ck_assert_int_eq(about("deep").st_mode & 0777, 0700);
    ck_assert_int_eq(about("deep/er").st_mode & 0777, 0700);
    ck_assert_int_eq(about(file_at(0)).st_mode & 0777, 0600);
    chmod(file_at(0), 0620);
    ck_assert_str_eq(loaded("key"), "(miss)");
    chmod(file_at(0), 0600);
    chmod("deep/er", 0707);
    ck_assert_str_eq(loaded("key"), "(miss)");
    store("other", "value", ROOMY);
    ck_assert(!file_at(1));
    chmod("deep/er", 0700);
    ck_assert_str_eq(loaded("key"), "value");
}

/* Root may write anywhere, so it acts as another user here. */
START_TEST(a_read_only_folder_still_serves_what_it_has) {
    const uid_t user = geteuid();
    if (user == 0)
        ck_assert(chown(".", NOBODY, NOBODY) == 0 && seteuid(NOBODY) == 0);
    store("old", "value", ROOMY);
    chmod("deep/er", 0500);
    store("new", "value", ROOMY);
    ck_assert_str_eq(loaded("old"), "value");
    ck_assert_str_eq(loaded("new"), "(miss)");
    chmod("deep/er", 0700);
    ck_assert_int_eq(seteuid(user), 0);
    ck_assert_str_eq(loaded("old"), user == 0 ? "(miss)" : "value");
}

START_TEST(a_file_in_the_folders_place_is_left_alone) {
    write_file("deep", "mine");
    store("key", "value", ROOMY);
    ck_assert_str_eq(loaded("key"), "(miss)");
    ck_assert_str_eq(read_file("deep", NULL), "mine");
}

START_TEST(the_least_recently_used_go_at_the_limit) {
    store("a", "value", ROOMY);
    const uint64_t three = 3 * (uint64_t)about(file_at(0)).st_size;
    write_file(format("%s.0123456789abcdef", file_at(0)), "a killed writer's draft");
    write_file("deep/er/notes", "not the cache's to remove");
    for (const char *key = "bc"; *key; key++) {
        make_all_older();
        store(format("%c", *key), "value", ROOMY);
    }
    make_all_older();
    ck_assert_str_eq(loaded("a"), "value");
    store("d", "value", three);
    store("e", format("%*s", (int)three, "larger than the limit"), three);
    for (const char *key = "abcde"; *key; key++)
        ck_assert_str_eq(loaded(format("%c", *key)), strchr("be", *key) ? "(miss)" : "value");
    ck_assert(!file_at(4) && strstr(file_at(3), "notes"));
}

static bool churn(const char *where, int seed) {
    enum { KEYS = 5, BYTES = 70000 };
    static char value[BYTES];
    bool sound = true;
    for (int round = 0; round < 200; round++) {
        const char key[] = {(char)('a' + (round * seed) % KEYS), 0};
        size_t bytes = 0;
        char *got = opdock_cache_load(where, key, &bytes);
        memset(value, *key, BYTES);
        sound &= !got || (bytes == BYTES && memcmp(got, value, BYTES) == 0);
        free(got);
        opdock_cache_store(where, key, value, BYTES, (KEYS - 1) * (uint64_t)BYTES);
    }
    return sound;
}

START_TEST(processes_may_share_it) {
    enum { PROCESSES = 4 };
    const char *where = folder();
    for (int i = 1; i <= PROCESSES; i++)
        if (fork() == 0)
            _exit(!churn(where, i));
    for (int i = 0, status = 0; i < PROCESSES; i++)
        ck_assert(wait(&status) > 0 && status == 0);
    ck_assert(file_at(0) && !file_at(3));
}

START_TEST(its_place_follows_the_users_settings) {
    setenv("HOME", "/home/user", 1);
    setenv("XDG_CACHE_HOME", "/fast", 1);
    ck_assert_str_eq(keep(opdock_cache_folder("acme")), "/fast/opdock/acme");
    setenv("XDG_CACHE_HOME", "relative", 1);
    ck_assert_str_eq(keep(opdock_cache_folder("acme")), "/home/user/.cache/opdock/acme");
    unsetenv("HOME");
    ck_assert(!opdock_cache_folder("acme"));
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_value_comes_back_under_its_own_key_alone);
    tcase_add_test(tests, any_damage_is_a_miss_and_is_written_over);
    tcase_add_test(tests, it_is_private_and_trusts_nothing_that_is_not);
    tcase_add_test(tests, a_read_only_folder_still_serves_what_it_has);
    tcase_add_test(tests, a_file_in_the_folders_place_is_left_alone);
    tcase_add_test(tests, the_least_recently_used_go_at_the_limit);
    tcase_add_test(tests, processes_may_share_it);
    tcase_add_test(tests, its_place_follows_the_users_settings);
}
