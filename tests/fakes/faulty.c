/* A plugin with exactly one fault, which FAULT names and which is also its name. Without the fault
 * it drives a kind of that name, defines an op, and copies rows of u8 on the cpu. */
#include "heap.h"
#include "toy.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#define HAS(fault) (strcmp(FAULT, fault) == 0)

__attribute__((constructor)) static void on_load(void) {
    if (HAS("crashes_loading"))
        raise(SIGKILL);
    while (HAS("hangs_loading"))
        pause();
}

static opdock_status count(const opdock_host *host, int32_t *devices) {
    *devices = 1;
    if (HAS("aborts_counting"))
        abort();
    return HAS("no_devices") ? host->fail(OPDOCK_ERROR_DEVICE, "no card is plugged in") : OPDOCK_OK;
}

static opdock_status open_device(const opdock_host *host, int32_t index, opdock_opened *opened) {
    (void)index, (void)opened;
    if (HAS("aborts_opening"))
        abort();
    return HAS("open_fails") ? host->fail(OPDOCK_ERROR_DEVICE, "the card is on fire") : OPDOCK_OK;
}

static opdock_status decline(const opdock_host *host, const char *kind, const void *native,
                             void **state) {
    (void)native, (void)state;
    return host->fail(OPDOCK_ERROR_UNSUPPORTED, "this %s is too old", kind);
}

static opdock_status infer(const opdock_job *job, opdock_shape *outputs) {
    *outputs = (opdock_shape){job->args[0].type, 0, {0}};
    return OPDOCK_OK;
}

static uint32_t classify(const opdock_job *job) {
    (void)job;
    return HAS("bad_class") ? 7 : 0;
}

static void typical(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    snprintf(text, capacity, "%s[%u]", dtype, class_index);
}

static int32_t priority(const opdock_job *job) {
    (void)job;
    if (HAS("aborts_ranking"))
        abort();
    return 1000;
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    const opdock_arg *src = &job->args[0];
    *scratch_bytes = 0;
    const bool bytes = src->type == OPDOCK_U8 && job->args[1].type == OPDOCK_U8;
    return bytes && src->ndim == 1 && job->args[1].ndim == 1 ? NULL : "no row of u8";
}

static opdock_status run(const opdock_job *job) {
    const opdock_arg *src = &job->args[0];
    const opdock_arg *out = &job->args[1];
    for (int64_t i = 0; i < out->count; i++)
        out->first[i * out->strides[0]] = src->first[i * src->strides[0]];
    if (HAS("wrong_value"))
        out->first[(out->count - 1) * out->strides[0]] ^= 1;
    if (HAS("writes_past_end"))
        out->first[out->count] ^= 1;
    if (HAS("writes_between"))
        out->first[1] ^= 1;
    if (HAS("changes_input"))
        src->first[0] ^= 1;
    return HAS("run_fails_silently") ? OPDOCK_ERROR_DEVICE : OPDOCK_OK;
}

static const opdock_param in = {.size = sizeof in, .name = "x", .takes = OPDOCK_TAKES_TENSOR};
static const opdock_param out = {
    .size = sizeof out, .role = OPDOCK_OUTPUT, .name = "out", .takes = OPDOCK_TAKES_TENSOR};
static opdock_op_def op = {.size = sizeof op,
                           .name = FAULT ".op",
                           .params = (const opdock_param *const[]){&in, &out, NULL},
                           .infer = infer,
                           .classify = classify,
                           .typical = typical};
static opdock_flag flag = {.size = sizeof flag, .name = "level", .max = 9};
static opdock_driver driver = {
    .size = sizeof driver, .kind = FAULT, .count = count, .open = open_device, HEAP_FUNCTIONS};

/* Each is followed by what a later version might add. */
static struct {
    opdock_impl known;
    uintptr_t unknown[4];
} impl = {{.size = sizeof(opdock_impl),
           .name = "copy",
           .op = "copy",
           .kind = "cpu",
           .priority = priority,
           .accepts = accepts,
           .run = run},
          {1, 2, 3, 4}};
static opdock_status run_probe(const opdock_job *job) {
    *(int64_t *)job->args[TOY_SEEN].first = -1;
    return OPDOCK_OK;
}

/* For the toy plugin's op, as it was before its revision 1, or as it will be. */
static opdock_impl probe = {.size = sizeof probe,
                            .name = "probe",
                            .op = "toy.probe",
                            .kind = "toy",
                            .fixed_priority = 1000,
                            .run = run_probe};
static const opdock_impl *impls[] = {&impl.known, NULL, NULL};
static struct {
    opdock_plugin known;
    uintptr_t unknown[4];
} self = {{.size = sizeof(opdock_plugin),
           .abi = OPDOCK_ABI,
           .name = FAULT,
           .drivers = (const opdock_driver *const[]){&driver, NULL},
           .ops = (const opdock_op_def *const[]){&op, NULL},
           .impls = impls,
           .flags = (const opdock_flag *const[]){&flag, NULL}},
          {1, 2, 3, 4}};

static void break_versions(void) {
    if (HAS("other_major"))
        self.known.abi = OPDOCK_ABI_VERSION(OPDOCK_ABI_MAJOR + 1, 0);
    if (HAS("newer_minor")) {
        self.known.abi = OPDOCK_ABI + 5;
        self.known.size = sizeof self;
        impl.known.size = sizeof impl;
        probe.revision = 5;
        impls[1] = &probe;
    }
    if (HAS("older_minor")) { /* `attach` lies past its end, so it must not be called */
        self.known.size = offsetof(opdock_plugin, attach);
        self.known.attach = decline;
        probe.size = offsetof(opdock_impl, describe);
        impls[1] = &probe;
    }
    if (HAS("zero_size"))
        self.known.size = 0;
}

static void break_tables(void) {
    if (HAS("wrong_name"))
        self.known.name = "impostor";
    if (HAS("no_run"))
        impl.known.run = NULL;
    if (HAS("twin_impls"))
        impls[1] = impls[0];
    if (HAS("unknown_op"))
        impl.known.op = "teleport";
    if (HAS("bad_flag_default"))
        flag.preset = 10;
    if (HAS("bad_flag_try")) {
        static const char *const tries[] = {"3", "10", NULL};
        flag.tries = tries;
    }
    if (HAS("foreign_op"))
        op.name = "lt";
    if (HAS("no_infer"))
        op.infer = NULL;
    if (HAS("no_allocate"))
        driver.allocate = NULL;
    if (HAS("attach_declines"))
        self.known.attach = decline;
}

#ifdef FAULT_no_entry
#define opdock_plugin_entry misnamed_entry
OPDOCK_EXPORT opdock_status misnamed_entry(const opdock_host *host, const opdock_plugin **plugin);
#endif

opdock_status opdock_plugin_entry(const opdock_host *host, const opdock_plugin **plugin) {
#ifdef FAULT_unresolved_symbol
    void function_that_nobody_has(void);
    function_that_nobody_has();
#endif
    if (HAS("exits_loading"))
        exit(0);
    if (HAS("entry_fails"))
        return host->fail(OPDOCK_ERROR_DEVICE, "the licence has expired");
    if (HAS("entry_declines"))
        return host->fail(OPDOCK_ERROR_UNSUPPORTED, "not for this machine");
    break_versions();
    break_tables();
    *plugin = HAS("entry_gives_null") ? NULL : &self.known;
    return OPDOCK_OK;
}
