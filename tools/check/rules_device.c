/* Rules 5 and 7 to 10: a driver's memory, streams, events and clock. */
#include "check/rules.h"

#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 256, LARGEST = (1 << 20) + 3 };
static const size_t sizes[] = {1, 255, 4096, 70001, LARGEST};
enum { BUFFERS = sizeof sizes / sizeof *sizes };

struct rig {
    const struct session *session;
    opdock_device *device;
    struct findings *findings;
    void *buffers[BUFFERS];
    unsigned char *mirrors[BUFFERS]; /* what they should hold */
    unsigned char *fetched;
    unsigned turn;
};

static bool succeeds(const struct rig *rig, opdock_status status, int rule, const char *what) {
    return status == OPDOCK_OK ||
           audit_judge(rig->findings, false, rule, "%s failed: %s", what, opdock_last_error());
}

/* Sends new bytes to a part of a buffer, and spoils their source at once. */
static bool send(struct rig *rig, size_t buffer, size_t offset, size_t bytes, void *stream) {
    unsigned char *mirror = rig->mirrors[buffer] + offset;
    rig->turn++;
    for (size_t i = 0; i < bytes; i++)
        mirror[i] = (unsigned char)(i * 7 + i / 251 + (size_t)rig->turn * 37);
    memset(rig->fetched, 0xee, LARGEST + ALIGNMENT);
    const opdock_status status =
        opdock_transfer(rig->device, OPDOCK_TO_DEVICE, rig->buffers[buffer], offset,
                        memcpy(rig->fetched, mirror, bytes), bytes, stream);
    memset(rig->fetched, 0, bytes);
    return succeeds(rig, status, 8, "a transfer");
}

/* Whether a part comes back right, with nothing after it. */
static bool holds(const struct rig *rig, size_t buffer, size_t offset, size_t bytes, void *stream) {
    memset(rig->fetched, 0xee, bytes + ALIGNMENT);
    bool right = opdock_transfer(rig->device, OPDOCK_TO_HOST, rig->buffers[buffer], offset,
                                 rig->fetched, bytes, stream) == OPDOCK_OK &&
                 memcmp(rig->fetched, rig->mirrors[buffer] + offset, bytes) == 0;
    for (size_t i = 0; right && i < ALIGNMENT; i++)
        right = rig->fetched[bytes + i] == 0xee;
    return right;
}

static bool allocates(struct rig *rig) {
    const bool opaque = opdock_device_describe(rig->device)->traits & OPDOCK_OPAQUE_BUFFERS;
    for (size_t i = 0; i < BUFFERS; i++) {
        if (!succeeds(rig, opdock_allocate(rig->device, sizes[i], &rig->buffers[i]), 7, "allocate"))
            return false;
        const uintptr_t address = (uintptr_t)rig->buffers[i];
        if (!audit_judge(rig->findings, address && (opaque || address % ALIGNMENT == 0), 7,
                         "allocate gave %p, which is not aligned to %d bytes", rig->buffers[i],
                         ALIGNMENT))
            return false;
    }
    void *vast = NULL;
    const opdock_status status = opdock_allocate(rig->device, SIZE_MAX / 4, &vast);
    if (audit_judge(rig->findings, status == OPDOCK_ERROR_MEMORY, 7,
                    "allocate of %zu bytes gave the status %d, not OPDOCK_ERROR_MEMORY",
                    SIZE_MAX / 4, status))
        audit_judge(rig->findings, !strstr(opdock_last_error(), "gave no reason"), 4,
                    "allocate failed without calling the host's fail");
    opdock_release(rig->device, vast);
    return true;
}

static bool transfers(struct rig *rig) {
    for (size_t i = 0; i < BUFFERS; i++)
        if (!send(rig, i, 0, sizes[i], NULL) ||
            !audit_judge(rig->findings, holds(rig, i, 0, sizes[i], NULL), 8,
                         "%zu bytes did not come back as they were sent", sizes[i]))
            return false;
    for (size_t i = 0; i < BUFFERS; i++)
        if (!audit_judge(rig->findings, holds(rig, i, 0, sizes[i], NULL), 7,
                         "a buffer changed when another was written"))
            return false;
    for (size_t i = 1; i < BUFFERS; i++) {
        const size_t offset = sizes[i] / 3 | 1;
        const size_t bytes = sizes[i] / 5 | 1;
        if (!send(rig, i, offset, bytes, NULL) ||
            !audit_judge(rig->findings,
                         holds(rig, i, 0, sizes[i], NULL) && holds(rig, i, offset, bytes, NULL), 8,
                         "a transfer of %zu bytes at the offset %zu moved others", bytes, offset))
            return false;
    }
    return true;
}

static void judge_streams(struct rig *rig) {
    opdock_device *device = rig->device;
    void *streams[2] = {NULL, NULL};
    void *event = NULL;
    if (succeeds(rig, opdock_stream_create(device, &streams[0]), 9, "stream_create") &&
        succeeds(rig, opdock_stream_create(device, &streams[1]), 9, "stream_create") &&
        send(rig, BUFFERS - 1, 0, LARGEST, streams[0]) &&
        succeeds(rig, opdock_event_record(device, streams[0], &event), 9, "event_record") &&
        succeeds(rig, opdock_event_follow(device, event, streams[1]), 9, "event_follow") &&
        audit_judge(rig->findings, holds(rig, BUFFERS - 1, 0, LARGEST, streams[1]), 9,
                    "a stream that follows another's event did not see its work") &&
        succeeds(rig, opdock_event_wait(device, event), 9, "event_wait"))
        succeeds(rig, opdock_synchronize(device, streams[1]), 9, "synchronize");
    succeeds(rig, opdock_event_destroy(device, event), 9, "event_destroy");
    for (size_t i = 0; i < 2; i++)
        succeeds(rig, opdock_stream_destroy(device, streams[i]), 9, "stream_destroy");
}

static opdock_status note_work(void *user, void *stream) {
    (void)stream;
    *(bool *)user = true;
    return OPDOCK_OK;
}

static void judge_timing(const struct rig *rig) {
    bool worked = false;
    double seconds = -1;
    audit_judge(rig->findings, *opdock_device_describe(rig->device)->model, 10,
                "open gave no model, so a profile could not tell one card from another");
    if (succeeds(rig, opdock_measure(rig->device, note_work, &worked, &seconds), 10, "measure"))
        audit_judge(rig->findings, worked && seconds >= 0 && seconds < 60, 10,
                    "measure %s, and gave %g seconds", worked ? "ran the work" : "ran nothing",
                    seconds);
}

static void judge_alone(struct rig *rig) {
    if (allocates(rig) && transfers(rig)) {
        judge_streams(rig);
        judge_timing(rig);
    }
}

static void judge_beside_another(struct rig *rig) {
    if (succeeds(rig, opdock_allocate(rig->device, sizes[1], &rig->buffers[1]), 5, "allocate") &&
        send(rig, 1, 0, sizes[1], NULL) &&
        succeeds(rig, audit_come_and_go(rig->session, rig->device), 5, "a second open"))
        audit_judge(rig->findings, holds(rig, 1, 0, sizes[1], NULL), 5,
                    "a buffer was lost when another context closed the device");
}

static void with_rig(struct rig rig, void (*judge)(struct rig *rig), const char *doing) {
    const char *name = opdock_device_describe(rig.device)->name;
    const struct json listed = json_named(json_get(rig.session->listing, "devices"), name);
    if (strcmp(json_field(listed, "plugin"), rig.session->plugin) != 0)
        return;
    audit_doing("%s %s", name, doing);
    rig.fetched = must(malloc(LARGEST + ALIGNMENT));
    for (size_t i = 0; i < BUFFERS; i++)
        rig.mirrors[i] = must(malloc(sizes[i]));
    judge(&rig);
    for (size_t i = 0; i < BUFFERS; i++) {
        succeeds(&rig, opdock_release(rig.device, rig.buffers[i]), 7, "release");
        free(rig.mirrors[i]);
    }
    free(rig.fetched);
}

void audit_device(const struct session *session, opdock_device *device, struct findings *findings) {
    with_rig((struct rig){session, device, .findings = findings}, judge_alone,
             "had its memory and streams tested");
}

void audit_shared_device(const struct session *session, opdock_device *device,
                         struct findings *findings) {
    with_rig((struct rig){session, device, .findings = findings}, judge_beside_another,
             "was opened and closed in a second context (rule 5)");
}
