/* Rules 5 and 7 to 10: tests a driver's memory, streams, events and clock. */
#include "check/rules.h"

#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 256, MAX_BYTES = (1 << 20) + 3 };
static const size_t sizes[] = {1, 255, 4096, 70001, MAX_BYTES};
enum { BUFFERS = sizeof sizes / sizeof *sizes };

struct device_test {
    const struct session *session;
    opdock_device *device;
    struct rule_results *results;
    void *buffers[BUFFERS];
    unsigned char *expected[BUFFERS]; /* what each buffer should hold */
    unsigned char *staging;
    unsigned upload_count;
};

static bool succeeds(const struct device_test *test, opdock_status status, int rule,
                     const char *what) {
    return status == OPDOCK_OK ||
           rule_expect(test->results, false, rule, "%s failed: %s", what, opdock_last_error());
}

/* Uploads new bytes to part of a buffer. It overwrites their source at once, to catch a driver
 * that reads it after returning. */
static bool upload(struct device_test *test, size_t buffer, size_t offset, size_t bytes,
                   void *stream) {
    unsigned char *expected = test->expected[buffer] + offset;
    test->upload_count++;
    for (size_t i = 0; i < bytes; i++)
        expected[i] = (unsigned char)(i * 7 + i / 251 + (size_t)test->upload_count * 37);
    memset(test->staging, 0xee, MAX_BYTES + ALIGNMENT);
    const opdock_status status =
        opdock_transfer(test->device, OPDOCK_TO_DEVICE, test->buffers[buffer], offset,
                        memcpy(test->staging, expected, bytes), bytes, stream);
    memset(test->staging, 0, bytes);
    return succeeds(test, status, 8, "a transfer");
}

/* Returns whether part of a buffer downloads correctly, with no byte written after it. */
static bool download_matches(const struct device_test *test, size_t buffer, size_t offset,
                             size_t bytes, void *stream) {
    memset(test->staging, 0xee, bytes + ALIGNMENT);
    bool right = opdock_transfer(test->device, OPDOCK_TO_HOST, test->buffers[buffer], offset,
                                 test->staging, bytes, stream) == OPDOCK_OK &&
                 memcmp(test->staging, test->expected[buffer] + offset, bytes) == 0;
    for (size_t i = 0; right && i < ALIGNMENT; i++)
        right = test->staging[bytes + i] == 0xee;
    return right;
}

static bool test_allocation(struct device_test *test) {
    const bool opaque = opdock_device_describe(test->device)->traits & OPDOCK_OPAQUE_BUFFERS;
    for (size_t i = 0; i < BUFFERS; i++) {
        if (!succeeds(test, opdock_allocate(test->device, sizes[i], &test->buffers[i]), 7,
                      "allocate"))
            return false;
        const uintptr_t address = (uintptr_t)test->buffers[i];
        if (!rule_expect(test->results, address && (opaque || address % ALIGNMENT == 0), 7,
                         "allocate gave %p, which is not aligned to %d bytes", test->buffers[i],
                         ALIGNMENT))
            return false;
    }
    void *huge = NULL;
    const opdock_status status = opdock_allocate(test->device, SIZE_MAX / 4, &huge);
    if (rule_expect(test->results, status == OPDOCK_ERROR_MEMORY, 7,
                    "allocate of %zu bytes gave the status %d, not OPDOCK_ERROR_MEMORY",
                    SIZE_MAX / 4, status))
        rule_expect(test->results, !strstr(opdock_last_error(), "gave no reason"), 4,
                    "allocate failed without calling the host's fail");
    opdock_release(test->device, huge);
    return true;
}

static bool test_transfers(struct device_test *test) {
    for (size_t i = 0; i < BUFFERS; i++)
        if (!upload(test, i, 0, sizes[i], NULL) ||
            !rule_expect(test->results, download_matches(test, i, 0, sizes[i], NULL), 8,
                         "%zu bytes did not come back as they were sent", sizes[i]))
            return false;
    for (size_t i = 0; i < BUFFERS; i++)
        if (!rule_expect(test->results, download_matches(test, i, 0, sizes[i], NULL), 7,
                         "a buffer changed when another was written"))
            return false;
    for (size_t i = 1; i < BUFFERS; i++) {
        const size_t offset = sizes[i] / 3 | 1;
        const size_t bytes = sizes[i] / 5 | 1;
        if (!upload(test, i, offset, bytes, NULL) ||
            !rule_expect(test->results,
                         download_matches(test, i, 0, sizes[i], NULL) &&
                             download_matches(test, i, offset, bytes, NULL),
                         8, "a transfer of %zu bytes at the offset %zu moved others", bytes,
                         offset))
            return false;
    }
    return true;
}

static void test_streams(struct device_test *test) {
    opdock_device *device = test->device;
    void *streams[2] = {NULL, NULL};
    void *event = NULL;
    if (succeeds(test, opdock_stream_create(device, &streams[0]), 9, "stream_create") &&
        succeeds(test, opdock_stream_create(device, &streams[1]), 9, "stream_create") &&
        upload(test, BUFFERS - 1, 0, MAX_BYTES, streams[0]) &&
        succeeds(test, opdock_event_record(device, streams[0], &event), 9, "event_record") &&
        succeeds(test, opdock_event_follow(device, event, streams[1]), 9, "event_follow") &&
        rule_expect(test->results, download_matches(test, BUFFERS - 1, 0, MAX_BYTES, streams[1]), 9,
                    "a stream that follows another's event did not see its work") &&
        succeeds(test, opdock_event_wait(device, event), 9, "event_wait"))
        succeeds(test, opdock_synchronize(device, streams[1]), 9, "synchronize");
    succeeds(test, opdock_event_destroy(device, event), 9, "event_destroy");
    for (size_t i = 0; i < 2; i++)
        succeeds(test, opdock_stream_destroy(device, streams[i]), 9, "stream_destroy");
}

static opdock_status mark_called(void *user, void *stream) {
    (void)stream;
    *(bool *)user = true;
    return OPDOCK_OK;
}

static void test_timing(const struct device_test *test) {
    bool called = false;
    double seconds = -1;
    rule_expect(test->results, *opdock_device_describe(test->device)->model, 10,
                "open gave no model, so a profile could not tell one card from another");
    if (succeeds(test, opdock_measure(test->device, mark_called, &called, &seconds), 10, "measure"))
        rule_expect(test->results, called && seconds >= 0 && seconds < 60, 10,
                    "measure %s, and gave %g seconds", called ? "ran the work" : "ran nothing",
                    seconds);
}

static void test_driver(struct device_test *test) {
    if (test_allocation(test) && test_transfers(test)) {
        test_streams(test);
        test_timing(test);
    }
}

static void test_second_context(struct device_test *test) {
    if (succeeds(test, opdock_allocate(test->device, sizes[1], &test->buffers[1]), 5, "allocate") &&
        upload(test, 1, 0, sizes[1], NULL) &&
        succeeds(test, open_in_second_context(test->session, test->device), 5, "a second open"))
        rule_expect(test->results, download_matches(test, 1, 0, sizes[1], NULL), 5,
                    "a buffer was lost when another context closed the device");
}

static void run_device_test(struct device_test test, void (*run)(struct device_test *test),
                            const char *activity) {
    const char *name = opdock_device_describe(test.device)->name;
    const struct json listed = json_find_named(json_get(test.session->listing, "devices"), name);
    if (strcmp(json_field(listed, "plugin"), test.session->plugin) != 0)
        return;
    crash_report_activity("%s %s", name, activity);
    test.staging = must(malloc(MAX_BYTES + ALIGNMENT));
    for (size_t i = 0; i < BUFFERS; i++)
        test.expected[i] = must(malloc(sizes[i]));
    run(&test);
    for (size_t i = 0; i < BUFFERS; i++) {
        succeeds(&test, opdock_release(test.device, test.buffers[i]), 7, "release");
        free(test.expected[i]);
    }
    free(test.staging);
}

void check_device_rules(const struct session *session, opdock_device *device,
                        struct rule_results *results) {
    run_device_test((struct device_test){session, device, .results = results}, test_driver,
                    "had its memory and streams tested");
}

void check_second_context_rule(const struct session *session, opdock_device *device,
                               struct rule_results *results) {
    run_device_test((struct device_test){session, device, .results = results}, test_second_context,
                    "was opened and closed in a second context (rule 5)");
}
