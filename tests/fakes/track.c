/* A device whose clock is made up, so that what `opdock tune` should find is known. A call of
 * track.echo takes, in microseconds:
 *
 *   steady   priority 40   100; with track.all_geared, in gear 8, half of that
 *   picky    priority 30   declines all but 77 elements
 *   quick    priority 20   track.cost; on 2,000 elements, ten times that; in gear 8, half of it
 *   cheat    priority 10   1, and is wrong from track.wrong_from elements on
 *
 * With track.reckless, quick is faster still, and wrong. Each time is off by up to track.noise
 * percent. The plugin also traces, to the file "ranges". */
#include "echo.h"
#include "heap.h"

enum { COST, GEAR, RECKLESS, WRONG_FROM, NOISE, ALL_GEARED };

struct track {
    double seconds;
    bool timing;
    int64_t noise;
    uint64_t random;
};

static opdock_status count(const opdock_host *host, int32_t *devices) {
    (void)host;
    *devices = 2;
    return OPDOCK_OK;
}

static opdock_status open_device(const opdock_host *host, int32_t index, opdock_opened *opened) {
    opened->native = opened->state = calloc(1, sizeof(struct track));
    opened->model = index ? "Track \"B\": #2" : "Track A";
    return opened->state ? OPDOCK_OK : host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
}

static opdock_status measure(void *state, opdock_work *work, void *user, double *seconds) {
    struct track *track = state;
    track->seconds = 0;
    track->timing = true;
    const opdock_status status = work(user, NULL);
    track->timing = false;
    const double chance = (double)(opdock_random(&track->random) % 2001) / 1000 - 1;
    *seconds = track->seconds * (1 + chance * (double)track->noise / 100);
    return status;
}

static bool is(const opdock_job *job, const char *name) {
    return strcmp(job->data, name) == 0;
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    *scratch_bytes = 0;
    return is(job, "picky") && job->args->count != 77 ? "it takes 77 elements" : NULL;
}

static opdock_status run(const opdock_job *job) {
    struct track *track = (struct track *)job->native;
    const int64_t *flags = job->flags;
    double cost = is(job, "cheat") ? 1 : 100;
    if (is(job, "quick"))
        cost = (double)flags[COST] * (job->args->count == 2000 ? 10 : 1) /
               (flags[GEAR] == 8 ? 2 : 1) / (flags[RECKLESS] ? 4 : 1);
    if (is(job, "steady") && flags[ALL_GEARED] && flags[GEAR] == 8)
        cost /= 2;
    track->seconds += cost * 1e-6;
    track->noise = flags[NOISE];
    if (track->timing)
        return OPDOCK_OK;
    echo(job);
    if (is(job, "quick") ? flags[RECKLESS]
                         : is(job, "cheat") && job->args->count >= flags[WRONG_FROM])
        job->args[ECHO_OUT].first[0] ^= 1;
    return OPDOCK_OK;
}

static void range_begin(const char *name) {
    FILE *file = fopen("ranges", "a");
    if (file) {
        fprintf(file, "%s\n", name);
        fclose(file);
    }
}

static void range_end(void) {
    range_begin("end");
}

#define FLAG(...)                                                                                  \
    &(const opdock_flag) {                                                                         \
        .size = sizeof(opdock_flag), .max = 1 << 30, __VA_ARGS__                                   \
    }
#define IMPL(impl_name, rank)                                                                      \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = (impl_name), .op = "track.echo", .kind = "track",     \
        .data = (impl_name), .fixed_priority = (rank), .accepts = accepts, .run = run              \
    }

static const char *const untuned[] = {NULL};
static const opdock_flag *const flags[] = {
    [COST] = FLAG(.name = "cost", .preset = 50, .tries = untuned),
    [GEAR] = FLAG(.name = "gear", .preset = 4, .readers = OPDOCK_WORDS("quick")),
    [RECKLESS] = FLAG(.name = "reckless", .type = OPDOCK_FLAG_BOOL),
    [WRONG_FROM] = FLAG(.name = "wrong_from", .tries = untuned),
    [NOISE] = FLAG(.name = "noise", .tries = untuned),
    [ALL_GEARED] = FLAG(.name = "all_geared", .tries = untuned),
    NULL};
static const opdock_impl *const impls[] = {IMPL("steady", 40), IMPL("picky", 30), IMPL("quick", 20),
                                           IMPL("cheat", 10), NULL};
static const opdock_op_def op = ECHO_OP("track.echo");
static const opdock_driver driver = {.size = sizeof driver,
                                     .kind = "track",
                                     .count = count,
                                     .open = open_device,
                                     .close = free,
                                     .measure = measure,
                                     HEAP_FUNCTIONS};
static const opdock_plugin self = {.size = sizeof self,
                                   .abi = OPDOCK_ABI,
                                   .name = "track",
                                   .drivers = (const opdock_driver *const[]){&driver, NULL},
                                   .ops = (const opdock_op_def *const[]){&op, NULL},
                                   .impls = impls,
                                   .flags = flags,
                                   .range_begin = range_begin,
                                   .range_end = range_end};

opdock_status opdock_plugin_entry(const opdock_host *host, const opdock_plugin **plugin) {
    (void)host;
    *plugin = &self;
    return OPDOCK_OK;
}
