/* The ranks' talk at set-up. Every round has one size, so a rank that fails at any point says so in
 * the round that the others are in, and the host's all_gather never falls out of step. */
#include "comm.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static opdock_status keep_reason(struct meeting *meeting) {
    snprintf(meeting->reason, sizeof meeting->reason, "%s", opdock_last_error());
    meeting->ended = true;
    return OPDOCK_ERROR_COMM;
}

static opdock_status exchange(struct meeting *meeting, enum saying saying, const void *body,
                              size_t bytes) {
    const opdock_comm_options *options = meeting->options;
    struct note mine = {options->rank, options->ranks, saying, ""};
    if (meeting->ended)
        return FAIL(OPDOCK_ERROR_COMM, "%s", meeting->reason);
    memcpy(mine.body, body, bytes);
    memset(meeting->notes, 0, (size_t)options->ranks * sizeof mine);
    meeting->broken = true;
    if (options->all_gather(options->user, &mine, sizeof mine, meeting->notes) != OPDOCK_OK)
        return FAIL(keep_reason(meeting), "the host's all_gather failed");
    for (int32_t rank = 0; rank < options->ranks; rank++) {
        const struct note *note = &meeting->notes[rank];
        if (note->rank != rank || note->ranks != options->ranks)
            return FAIL(keep_reason(meeting),
                        "all_gather gave rank %d of %d where rank %d of %d should be", note->rank,
                        note->ranks, rank, options->ranks);
    }
    meeting->broken = false;
    for (int32_t rank = 0; rank < options->ranks; rank++)
        if (meeting->notes[rank].saying == SAYS_FAILED)
            return FAIL(keep_reason(meeting), "rank %d: %.*s", rank, OPDOCK_GATHER_BYTES,
                        meeting->notes[rank].body);
    for (int32_t rank = 0; rank < options->ranks; rank++)
        if (meeting->notes[rank].saying != saying)
            return FAIL(keep_reason(meeting), "rank %d is at another step of the set-up", rank);
    return OPDOCK_OK;
}

opdock_status meeting_share(struct meeting *meeting, const void *body, size_t bytes) {
    return exchange(meeting, SAYS_DATA, body, bytes);
}

opdock_status meeting_settle(struct meeting *meeting, opdock_status status) {
    const char *reason = status == OPDOCK_OK ? "" : opdock_last_error();
    status = exchange(meeting, status == OPDOCK_OK ? SAYS_DONE : SAYS_FAILED, reason,
                      strnlen(reason, OPDOCK_GATHER_BYTES));
    meeting->ended = meeting->broken;
    return status;
}

static opdock_status gather_for_plugin(const opdock_setup *setup, const void *mine, size_t bytes,
                                       void *all) {
    struct meeting *meeting = (struct meeting *)setup;
    if (bytes > OPDOCK_GATHER_BYTES)
        return host_services.fail(OPDOCK_ERROR_PLUGIN, "it gathers %zu bytes; the most is %d",
                                  bytes, OPDOCK_GATHER_BYTES);
    const opdock_status status = meeting_share(meeting, bytes ? mine : "", bytes);
    if (status != OPDOCK_OK)
        return host_services.fail(status, "%s", opdock_last_error());
    for (int32_t rank = 0; bytes && rank < meeting->options->ranks; rank++)
        memcpy((char *)all + (size_t)rank * bytes, meeting->notes[rank].body, bytes);
    return OPDOCK_OK;
}

opdock_status meeting_start(struct meeting *meeting, const opdock_comm_options *options) {
    *meeting = (struct meeting){.setup = {sizeof meeting->setup, gather_for_plugin},
                                .options = options,
                                .notes = calloc((size_t)options->ranks, sizeof(struct note))};
    return meeting->notes ? OPDOCK_OK : OUT_OF_MEMORY();
}
