#include "support.h"

#include "common/common.h"
#include "common/json.h"

#include <opdock/sdk/hash.h>

#include <ftw.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

const char *device_name = "cpu";
opdock_context *context;
opdock_device *device;

static char program_folder[PATH_MAX];
static char sandbox[PATH_MAX];
static struct kept {
    struct kept *next;
    void *memory;
    opdock_scope *scope;
} * kept;

void check_status(opdock_status got, opdock_status wanted, const char *words, const char *file,
                  int line) {
    ck_assert_msg(got == wanted, "%s:%d: status %d, not %d: %s", file, line, got, wanted,
                  got ? opdock_last_error() : "");
    check_contains(opdock_last_error(), words, file, line);
}

void check_contains(const char *text, const char *words, const char *file, int line) {
    ck_assert_msg(strstr(text, words), "%s:%d: no <%s> in <%.1500s>", file, line, words, text);
}

void *must(void *memory) {
    if (!memory)
        abort();
    return memory;
}

static void remember(void *memory, opdock_scope *scope) {
    struct kept *entry = must(malloc(sizeof *entry));
    *entry = (struct kept){kept, memory, scope};
    kept = entry;
}

void *keep(void *memory) {
    remember(must(memory), NULL);
    return memory;
}

char *format(const char *pattern, ...) {
    char *text = NULL;
    va_list args;
    va_start(args, pattern);
    int length = vasprintf(&text, pattern, args);
    va_end(args);
    return keep(length < 0 ? NULL : text);
}

opdock_scope *scope_of(const char *flags, const char *impl) {
    opdock_scope *scope = NULL;
    assert_ok(opdock_scope_create(context, flags, impl, &scope));
    remember(NULL, scope);
    return scope;
}

char *read_file(const char *path, size_t *length) {
    struct stat about;
    ck_assert_msg(stat(path, &about) == 0, "no file %s", path);
    FILE *file = must(fopen(path, "rb"));
    char *bytes = keep(calloc((size_t)about.st_size + 1, 1));
    size_t got = fread(bytes, 1, (size_t)about.st_size, file);
    fclose(file);
    if (length)
        *length = got;
    return bytes;
}

void write_bytes(const char *path, const void *bytes, size_t length) {
    FILE *file = must(fopen(path, "wb"));
    ck_assert(fwrite(bytes, 1, length, file) == length && fclose(file) == 0);
}

void write_file(const char *path, const char *text) {
    write_bytes(path, text, strlen(text));
}

char *built(const char *path) {
    return format("%s/../%s", program_folder, path);
}

char *fake_library(const char *name) {
    return format("%s/fakes/%s.so", program_folder, name);
}

void add_fake(const char *name, const char *more) {
    write_file(format("plugins/%s.yaml", name),
               format("manifest: 1\nname: %s\nversion: 1.0.0\nlibrary: '%s'\nabi: '1.0'\n%s\n",
                      name, fake_library(name), more));
}

void add_toy(const char *more) {
    add_fake("toy", format("devices: toy\nprovides: [toy, cpu]\n%s", more));
}

static void close_context(void) {
    release_cases();
    opdock_close(context);
    context = NULL;
    device = NULL;
}

opdock_status open_config(const char *text) {
    close_context();
    write_file("site.yaml", text);
    return opdock_open("site.yaml", &context);
}

void open_device(const char *config, const char *name) {
    assert_ok(open_config(config));
    assert_ok(opdock_device_open(context, name, &device));
}

static struct json step_into(struct json parent, const char *step) {
    if (!parent.node || parent.node->type != YAML_SEQUENCE_NODE)
        return json_get(parent, step);
    for (size_t i = 0; i < json_count(parent); i++)
        if (strcmp(format("%zu", i), step) == 0 ||
            strcmp(json_field(json_at(parent, i), "name"), step) == 0)
            return json_at(parent, i);
    return (struct json){parent.document, NULL};
}

const char *json_path(const char *json, const char *path) {
    struct json root = json_parse(json);
    struct json at = root;
    for (char *rest = format("%s", path); rest;)
        at = step_into(at, strsep(&rest, "|"));
    const char *text = format("%s", at.node ? json_text(at) : "(missing)");
    json_free(root);
    return text;
}

static const char *reported(opdock_status (*write)(opdock_context *, char **), const char *path) {
    char *json = NULL;
    assert_ok(write(context, &json));
    const char *text = json_path(json, path);
    opdock_text_free(json);
    return text;
}

const char *listed(const char *path) {
    return reported(opdock_list, path);
}

const char *counted(const char *path) {
    return reported(opdock_counts, path);
}

const char *explained(const char *spelled, const opdock_scope *scope, const char *path) {
    opdock_options options = {.size = sizeof options, .scope = scope};
    opdock_case *parsed = NULL;
    char *json = NULL;
    assert_ok(opdock_case_parse(context, spelled, &parsed));
    assert_ok(opdock_explain(device, parsed->op, parsed->args, parsed->count, &options, &json));
    const char *text = json_path(json, path);
    opdock_text_free(json);
    opdock_case_free(parsed);
    return text;
}

struct outcome command(const char *arguments) {
    int status = system(format("'%s' >.out 2>.err %s", built("bin/opdock"), arguments));
    struct outcome outcome = {WEXITSTATUS(status), read_file(".out", NULL),
                              read_file(".err", NULL)};
    ck_assert_msg(WIFEXITED(status) && outcome.status <= 2 && !strstr(outcome.err, "Sanitizer:") &&
                      !strstr(outcome.err, "runtime error"),
                  "opdock %s crashed: %.1500s", arguments, outcome.err);
    return outcome;
}

bool is_sampled(const char *spelled) {
    return strncmp(device_name, "xpu", 3) != 0 || getenv("WHOLE_TESTS") ||
           opdock_hash(1, spelled, strlen(spelled)) * 0x9e3779b97f4a7c15U >> 61 == 0;
}

static void set_up(void) {
    const char *temporary = getenv("TMPDIR");
    char *folder = format("%s/opdock-test-XXXXXX", temporary ? temporary : "/tmp");
    umask(022);
    ck_assert(mkdtemp(folder) && realpath(folder, sandbox) && chdir(sandbox) == 0 &&
              mkdir("plugins", 0755) == 0);
    setenv("OPDOCK_PLUGIN_PATH", format("%s/plugins", sandbox), 1);
}

static int remove_entry(const char *path, const struct stat *about, int type, struct FTW *walk) {
    (void)about, (void)type, (void)walk;
    return remove(path);
}

static void tear_down(void) {
    close_context();
    while (kept) {
        struct kept *entry = kept;
        kept = entry->next;
        opdock_scope_destroy(entry->scope);
        free(entry->memory);
        free(entry);
    }
    ck_assert_int_eq(nftw(sandbox, remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
}

int main(int argc, char **argv) {
    unsetenv("OPDOCK_CONFIG");
    unsetenv("OPDOCK_FLAGS");
    unsetenv("OPDOCK_LOG");
    unsetenv("OPDOCK_PLUGIN_PATH");
    *strrchr(must(realpath("/proc/self/exe", program_folder)), '/') = '\0';
    device_name = argc > 1 ? argv[1] : device_name;
    if (strncmp(device_name, "xpu", 3) != 0) /* or each listing would start OpenCL's drivers */
        setenv("OCL_ICD_VENDORS", format("%s/fakes", program_folder), 1);
    bool on_host = strcmp(device_name, "cpu") == 0;
    if (!on_host) {
        bool absent = opdock_open(NULL, &context) == OPDOCK_OK &&
                      opdock_device_open(context, device_name, &device) == OPDOCK_ERROR_NOT_FOUND;
        close_context();
        if (absent) {
            printf("skipped: %s\n", opdock_last_error());
            return SKIPPED;
        }
    }
    TCase *tests = tcase_create(device_name);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_set_timeout(tests, 600);
    add_tests(tests);
    Suite *suite = suite_create(strrchr(argv[0], '/') ? strrchr(argv[0], '/') + 1 : argv[0]);
    suite_add_tcase(suite, tests);
    SRunner *runner = srunner_create(suite);
    if (!on_host) /* an accelerator's driver does not survive a fork */
        srunner_set_fork_status(runner, CK_NOFORK);
    srunner_run_all(runner, CK_ENV);
    bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
