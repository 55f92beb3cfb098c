/* Makes each allocation of a whole life fail in turn: the engine's, libyaml's, libc's and the
 * plugins'. Under the sanitizers every piece of an arena is one, and leaks show. */
#include "support/support.h"

#include <errno.h>

#ifdef OPDOCK_SANITIZED
#define REAL(name) __interceptor_##name
#else
#define REAL(name) __libc_##name
#endif
#define EARLY __attribute__((no_sanitize("address", "undefined")))
#define STAND_IN __attribute__((visibility("default"))) EARLY

void *REAL(malloc)(size_t size);
void *REAL(calloc)(size_t count, size_t size);
void *REAL(realloc)(void *memory, size_t size);
void *REAL(memalign)(size_t alignment, size_t size);

static long countdown; /* to the one that fails */

EARLY static bool refused(void) {
    if (!countdown || --countdown)
        return false;
    errno = ENOMEM;
    return true;
}

STAND_IN void *malloc(size_t size) {
    return refused() ? NULL : REAL(malloc)(size);
}

STAND_IN void *calloc(size_t nmemb, size_t size) {
    return refused() ? NULL : REAL(calloc)(nmemb, size);
}

STAND_IN void *realloc(void *ptr, size_t size) {
    return refused() ? NULL : REAL(realloc)(ptr, size);
}

STAND_IN int posix_memalign(void **memptr, size_t alignment, size_t size) {
    void *memory = refused() ? NULL : REAL(memalign)(alignment, size);
    if (memory)
        *memptr = memory;
    return memory ? 0 : ENOMEM;
}

static opdock_status all_gather(void *user, const void *mine, size_t bytes, void *all) {
    (void)user;
    memcpy(all, mine, bytes);
    return OPDOCK_OK;
}

struct life {
    opdock_context *context;
    opdock_device *device;
    opdock_scope *scope;
    opdock_comm *comm;
    opdock_case *parsed;
    char *texts[4];
};

#define STEP(call)                                                                                 \
    do {                                                                                           \
        const opdock_status status = (call);                                                       \
        if (status != OPDOCK_OK)                                                                   \
            return status;                                                                         \
    } while (0)

static opdock_status call(struct life *life) {
    opdock_case *parsed = life->parsed;
    const opdock_options options = {.size = sizeof options, .scope = life->scope};
    for (uint32_t i = 0; i < parsed->count; i++) {
        if (parsed->args[i].tag != OPDOCK_TAG_TENSOR)
            continue;
        parsed->tensors[i].device = opdock_device_describe(life->device)->place;
        STEP(opdock_allocate(life->device, parsed->bytes[i], &parsed->tensors[i].data));
        memset(parsed->tensors[i].data, 0, parsed->bytes[i]);
    }
    STEP(opdock_explain(life->device, parsed->op, parsed->args, parsed->count, &options,
                        life->texts));
    STEP(opdock_call(life->device, parsed->op, parsed->args, parsed->count, &options));
    STEP(opdock_reference(parsed->op, parsed->args, parsed->count));
    return opdock_verify(parsed->op, parsed->args, parsed->args, parsed->count);
}

static opdock_status live(struct life *life) {
    const opdock_comm_options alone = {.size = sizeof alone, .ranks = 1, .all_gather = all_gather};
    opdock_device *cpu = NULL;
    STEP(opdock_open("site.yaml", &life->context));
    STEP(opdock_device_open(life->context, NULL, &life->device));
    STEP(opdock_scope_create(life->context, "track.gear=2", NULL, &life->scope));
    STEP(opdock_case_parse(life->context, "sort f32[2,40]", &life->parsed));
    STEP(call(life));
    STEP(opdock_device_open(life->context, "cpu", &cpu));
    STEP(opdock_comm_create(cpu, &alone, &life->comm));
    STEP(opdock_list(life->context, &life->texts[1]));
    STEP(opdock_counts(life->context, &life->texts[2]));
    return opdock_profile_read("tuned.yaml", &life->texts[3]);
}

static void end(struct life *life) {
    for (uint32_t i = 0; life->parsed && i < life->parsed->count; i++)
        opdock_release(life->device, life->parsed->tensors[i].data);
    for (int i = 0; i < COUNT(life->texts); i++)
        opdock_text_free(life->texts[i]);
    opdock_case_free(life->parsed);
    opdock_comm_destroy(life->comm);
    opdock_scope_destroy(life->scope);
    opdock_close(life->context);
}

START_TEST(each_allocation_may_fail) {
    add_fake("track", "devices: track\nrules: {match: {op: track.echo}, flags: {gear: 3}}\nnew: 1");
    write_file("tuned.yaml",
               "profile: 1\ndevices: {kind: track, model: Track A, routes: {\n"
               "  case: 'track.echo u8[4]', order: track/quick, flags: {track.gear: 8},\n"
               "  wrong: {track/cheat: very}}}");
    write_file("site.yaml", "plugins: {paths: &here plugins, require: track, deny: [cuda, xpu]}\n"
                            "device: [absent, track]\nfallback: host\nprofile: [tuned.yaml, gone]\n"
                            "record: cases.txt\ntrace: track\n"
                            "rules: [&one {match: {op: sort}, prefer: cpu/portable}, {<<: *one}]");
    setenv("OPDOCK_FLAGS", "cpu.threads=1", 1);
    struct life whole = {0};
    assert_ok(live(&whole));
    long failures = 0;
    for (long turn = 1, left = 0; !left; turn++) {
        struct life life = {0};
        countdown = turn;
        const opdock_status status = live(&life);
        left = countdown;
        countdown = 0;
        const char *message = opdock_last_error();
        if (status != OPDOCK_OK)
            ck_assert_msg(status == OPDOCK_ERROR_MEMORY || strstr(message, "memory") ||
                              strstr(message, "allocate"),
                          "allocation %ld: status %d: %s", turn, status, message);
        for (int i = 0; i < COUNT(life.texts) && status == OPDOCK_OK; i++)
            ck_assert_msg(strcmp(life.texts[i], whole.texts[i]) == 0,
                          "allocation %ld went unreported, and changed text %d", turn, i);
        failures += status != OPDOCK_OK;
        end(&life);
    }
    ck_assert_int_gt(failures, 100);
    end(&whole);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, each_allocation_may_fail);
}
