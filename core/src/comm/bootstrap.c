/* The ranks' exchange of data during set-up. Every round has the same size, so a rank that fails at
 * any point can say so in the round that the others are in, and the host's all_gather stays in
 * step. */
#include "comm/comm.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static opdock_status end_phase(struct bootstrap *bootstrap) {
    snprintf(bootstrap->reason, sizeof bootstrap->reason, "%s", opdock_last_error());
    bootstrap->ended = true;
    return OPDOCK_ERROR_COMM;
}

static opdock_status exchange(struct bootstrap *bootstrap, enum packet_kind kind, const void *body,
                              size_t bytes) {
    const opdock_comm_options *options = bootstrap->options;
    struct packet mine = {options->rank, options->ranks, kind, ""};
    if (bootstrap->ended)
        return FAIL(OPDOCK_ERROR_COMM, "%s", bootstrap->reason);
    memcpy(mine.body, body, bytes);
    memset(bootstrap->packets, 0, (size_t)options->ranks * sizeof mine);
    bootstrap->broken = true;
    if (options->all_gather(options->user, &mine, sizeof mine, bootstrap->packets) != OPDOCK_OK)
        return FAIL(end_phase(bootstrap), "the host's all_gather failed");
    for (int32_t rank = 0; rank < options->ranks; rank++) {
        const struct packet *packet = &bootstrap->packets[rank];
        if (packet->rank != rank || packet->ranks != options->ranks)
            return FAIL(end_phase(bootstrap),
                        "all_gather gave rank %d of %d where rank %d of %d should be", packet->rank,
                        packet->ranks, rank, options->ranks);
    }
    bootstrap->broken = false;
    for (int32_t rank = 0; rank < options->ranks; rank++)
        if (bootstrap->packets[rank].kind == PACKET_FAILED)
            return FAIL(end_phase(bootstrap), "rank %d: %.*s", rank, OPDOCK_GATHER_BYTES,
                        bootstrap->packets[rank].body);
    for (int32_t rank = 0; rank < options->ranks; rank++)
        if (bootstrap->packets[rank].kind != kind)
            return FAIL(end_phase(bootstrap), "rank %d is at another step of the set-up", rank);
    return OPDOCK_OK;
}

opdock_status bootstrap_gather(struct bootstrap *bootstrap, const void *body, size_t bytes) {
    return exchange(bootstrap, PACKET_DATA, body, bytes);
}

opdock_status bootstrap_agree(struct bootstrap *bootstrap, opdock_status status) {
    const char *reason = status == OPDOCK_OK ? "" : opdock_last_error();
    status = exchange(bootstrap, status == OPDOCK_OK ? PACKET_DONE : PACKET_FAILED, reason,
                      strnlen(reason, OPDOCK_GATHER_BYTES));
    bootstrap->ended = bootstrap->broken;
    return status;
}

static opdock_status gather_for_plugin(const opdock_setup *setup, const void *mine, size_t bytes,
                                       void *all) {
    struct bootstrap *bootstrap = (struct bootstrap *)setup;
    if (bytes > OPDOCK_GATHER_BYTES)
        return host_services.fail(OPDOCK_ERROR_PLUGIN, "it gathers %zu bytes; the most is %d",
                                  bytes, OPDOCK_GATHER_BYTES);
    const opdock_status status = bootstrap_gather(bootstrap, bytes ? mine : "", bytes);
    if (status != OPDOCK_OK)
        return host_services.fail(status, "%s", opdock_last_error());
    for (int32_t rank = 0; bytes && rank < bootstrap->options->ranks; rank++)
        memcpy((char *)all + (size_t)rank * bytes, bootstrap->packets[rank].body, bytes);
    return OPDOCK_OK;
}

opdock_status bootstrap_start(struct bootstrap *bootstrap, const opdock_comm_options *options) {
    *bootstrap =
        (struct bootstrap){.setup = {sizeof bootstrap->setup, gather_for_plugin},
                           .options = options,
                           .packets = calloc((size_t)options->ranks, sizeof(struct packet))};
    return bootstrap->packets ? OPDOCK_OK : OUT_OF_MEMORY();
}
