/* `record: FILE`: logs each distinct case that is called, for `opdock tune --cases`.
 *
 * A line is "KIND CALLS: CASE". A case gets a line whenever its count reaches a power of two, with
 * the number of calls since its last line. Each line is one appending write, so processes may share
 * the file, and a killed process has written at least half of each count. */
#include "call/call.h"

#include <opdock/sdk/hash.h>

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SLOTS = 1 << 15, MAX_CASES = SLOTS / 2 };

struct recorder {
    int file;
    atomic_uint cases;
    struct slot {
        _Atomic uint64_t signature, calls;
    } slots[SLOTS];
};

opdock_status recorder_open(const struct config *config, struct recorder **opened) {
    const struct node *entry = config->record;
    const char *path = NULL;
    TRY(config_path(config, entry, &path));
    struct recorder *recorder = arena_array(config->arena, 1, sizeof *recorder);
    if (!recorder)
        return OPDOCK_ERROR_MEMORY;
    recorder->file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0666);
    if (recorder->file < 0)
        return FAIL_AT(entry, "cannot record to %s: %s", path, strerror(errno));
    *opened = recorder;
    return OPDOCK_OK;
}

void recorder_close(struct recorder *recorder) {
    if (recorder)
        close(recorder->file);
}

/* Finds or claims the signature's slot. Returns NULL for a new signature if the table is full. */
static struct slot *slot_of(struct recorder *recorder, uint64_t signature) {
    for (uint64_t at = signature >> 32;; at++) {
        struct slot *slot = &recorder->slots[at % SLOTS];
        uint64_t held = atomic_load(&slot->signature);
        if (!held && atomic_load(&recorder->cases) >= MAX_CASES)
            return NULL;
        if (!held && atomic_compare_exchange_strong(&slot->signature, &held, signature)) {
            atomic_fetch_add(&recorder->cases, 1);
            return slot;
        }
        if (held == signature)
            return slot;
    }
}

void record_call(struct call *call, const opdock_device *device) {
    struct recorder *recorder = device->recorder;
    const char *kind = device->info.kind;
    call->opaque = is_opaque(device);
    struct slot *slot =
        slot_of(recorder, opdock_hash(call_signature(call), kind, strlen(kind)) | 1);
    const uint64_t calls = slot ? atomic_fetch_add(&slot->calls, 1) + 1 : 0;
    if (!calls || (calls & (calls - 1)))
        return;
    opdock_text text = {0};
    opdock_text_add(&text, "%s %" PRIu64 ": ", kind, calls - calls / 2);
    case_format(&text, call);
    opdock_text_add(&text, "\n");
    char *line = opdock_text_take(&text);
    if (!line || write(recorder->file, line, strlen(line)) < 0)
        log_line(device->registry->log, LOG_ERROR, "cannot record a call: %s", strerror(errno));
    free(line);
}
