/* A plugin that loads, and then breaks the one rule that FAULT names, which is also its name and
 * that of its device. "lawful" breaks none. */
#include "echo.h"
#include "heap.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#define HAS(fault) (strcmp(FAULT, fault) == 0)

enum { SCRATCH_BYTES = 64, MISALIGNMENT = 16 };

#if defined FAULT_exports_more || defined FAULT_exports_the_same
OPDOCK_EXPORT const char *own_name = FAULT;
#else
static const char *own_name = FAULT;
#endif

static atomic_bool ever_closed;

static opdock_status count(const opdock_host *host, int32_t *devices) {
    (void)host;
    *devices = 1;
#ifdef FAULT_links_opdock
    const char *opdock_version(void);
    *devices = *opdock_version() != '\0';
#endif
    return OPDOCK_OK;
}

static opdock_status open_device(const opdock_host *host, int32_t index, opdock_opened *opened) {
    (void)index;
    opened->state = (void *)host;
    opened->model = HAS("has_no_model") ? NULL : own_name;
    return OPDOCK_OK;
}

static void close_device(void *state) {
    (void)state;
    ever_closed = true;
}

static opdock_status allocate(void *state, size_t bytes, void **memory) {
    static _Alignas(256) char pool[2 << 20];
    const opdock_host *host = state;
    if (HAS("overlaps_buffers") && bytes <= sizeof pool) {
        *memory = pool;
        return OPDOCK_OK;
    }
    if (heap_allocate(state, bytes + MISALIGNMENT, memory) != OPDOCK_OK)
        return HAS("fails_silently") ? OPDOCK_ERROR_MEMORY
                                     : host->fail(OPDOCK_ERROR_MEMORY, "full");
    *memory = (char *)*memory + (HAS("misaligns") ? MISALIGNMENT : 0);
    return OPDOCK_OK;
}

static opdock_status release(void *state, void *memory) {
    if (HAS("overlaps_buffers"))
        return OPDOCK_OK;
    return heap_release(state, (char *)memory - (HAS("misaligns") ? MISALIGNMENT : 0));
}

static opdock_status transfer(void *state, opdock_direction direction, void *memory, size_t offset,
                              void *host, size_t bytes, void *stream) {
    return heap_transfer(state, direction, memory, HAS("ignores_offset") ? 0 : offset, host, bytes,
                         stream);
}

static opdock_status record(void *state, void *stream, void **event) {
    (void)stream;
    *event = state;
    return OPDOCK_OK;
}

static opdock_status follow(void *state, void *event, void *stream) {
    const opdock_host *host = state;
    (void)event, (void)stream;
    return HAS("loses_events") ? host->fail(OPDOCK_ERROR_DEVICE, "no such event") : OPDOCK_OK;
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    (void)job;
    *scratch_bytes = SCRATCH_BYTES;
    return NULL;
}

/* Stays long enough for a second thread to come in. */
static bool meets_another(void) {
    static atomic_int inside, meetings;
    const int before = meetings;
    meetings += inside++ > 0;
    for (int waits = 0; waits < 50 && meetings == before; waits++)
        usleep(1000);
    inside--;
    return meetings != before;
}

static opdock_status run(const opdock_job *job) {
    static atomic_char turn;
    static atomic_bool met;
    char *out = job->args[ECHO_OUT].first;
    /* NOLINTNEXTLINE(clang-analyzer-deadcode.DeadStores): some faults end the call first */
    char *scratch = job->scratch;
    echo(job);
    if (HAS("shares_a_buffer") && !met && meets_another())
        met = true;
    if (HAS("is_wrong") || (HAS("flag_spoils") && job->flags[0] == 16) || met ||
        (HAS("keeps_a_global") && ever_closed) || (HAS("trusts_scratch") && *scratch == 0x5a))
        out[0] ^= 1;
    if (HAS("is_unsteady"))
        out[0] = turn++;
    if (HAS("overruns_scratch"))
        scratch[SCRATCH_BYTES] = 1;
    if (HAS("crashes"))
        raise(SIGSEGV);
    if (HAS("exits"))
        exit(0);
    *scratch = 0;
    return OPDOCK_OK;
}

static opdock_status allow_anything(const opdock_job *expected, uint32_t param,
                                    const opdock_arg *got) {
    (void)expected, (void)param, (void)got;
    return OPDOCK_OK;
}

static void misplaced(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    snprintf(text, capacity, "%s[%u]", dtype, 10 + class_index);
}

static opdock_op_def op = ECHO_OP(FAULT ".echo");
static const opdock_flag tile = {.size = sizeof tile, .name = "tile", .preset = 4, .max = 64};
static const opdock_impl impl = {.size = sizeof impl,
                                 .name = "plain",
                                 .op = FAULT ".echo",
                                 .kind = FAULT,
                                 .accepts = accepts,
                                 .run = run};
static const opdock_driver driver = {.size = sizeof driver,
                                     .kind = FAULT,
                                     .count = count,
                                     .open = open_device,
                                     .close = close_device,
                                     .allocate = allocate,
                                     .release = release,
                                     .transfer = transfer,
                                     .synchronize = heap_synchronize,
                                     .event_record = record,
                                     .event_follow = follow,
                                     .event_wait = heap_synchronize,
                                     .event_destroy = heap_synchronize};
static const opdock_plugin self = {.size = sizeof self,
                                   .abi = OPDOCK_ABI,
                                   .name = FAULT,
                                   .drivers = (const opdock_driver *const[]){&driver, NULL},
                                   .ops = (const opdock_op_def *const[]){&op, NULL},
                                   .impls = (const opdock_impl *const[]){&impl, NULL},
                                   .flags = (const opdock_flag *const[]){&tile, NULL}};

opdock_status opdock_plugin_entry(const opdock_host *host, const opdock_plugin **plugin) {
    (void)host;
    if (HAS("is_unsteady"))
        op.verify = allow_anything;
    if (HAS("misplaces_class"))
        op.typical = misplaced;
    if (HAS("lists_no_cases"))
        op.cases = NULL;
    *plugin = &self;
    return OPDOCK_OK;
}
