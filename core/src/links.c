/* Has the ranks of a new communicator open the same transports in the same order, and compare the
 * routes that those leave them. */
#include "comm.h"

#include <opdock/sdk/hash.h>

#include <stdio.h>
#include <string.h>

/* Walks the routes of an op that the device has. */
#define EACH_ROUTE(route, device, op)                                                              \
    for (const struct route *route = NULL, *const *at = (device)->ops[(op)->index].routes,         \
                            *const *end = at + route_count(op);                                    \
         at < end && (route = *at); at++)

static opdock_status note_candidate(opdock_comm *comm, const struct candidate *candidate) {
    const struct impl *impl = candidate->impl;
    struct link *link = comm_link(comm, impl);
    if (!link) {
        link = arena_array(&comm->arena, 1, sizeof *link);
        if (!link)
            return OPDOCK_ERROR_MEMORY;
        *link = (struct link){.impl = impl,
                              .plugin_state = candidate->state,
                              .name = arena_format(&comm->arena, "%s/%s %s", impl->plugin->name,
                                                   impl->transport.name, impl->plugin->version)};
        if (!link->name)
            return OPDOCK_ERROR_MEMORY;
        APPEND(comm->links, link);
    }
    link->routed |= candidate->standing == ROUTED;
    return OPDOCK_OK;
}

static opdock_status find_links(opdock_comm *comm) {
    for (const opdock_op *const *op = comm->device->collectives; *op; op++) {
        EACH_ROUTE (route, comm->device, *op)
            for (uint32_t i = 0; i < route->nameable; i++)
                if (route->candidates[i].impl->def.transport)
                    TRY(note_candidate(comm, &route->candidates[i]));
    }
    return OPDOCK_OK;
}

static bool can_run(const opdock_comm *comm, const struct candidate *candidate) {
    const struct link *link = comm_link(comm, candidate->impl);
    return !link || link->open;
}

/* Whether some route has the link before all that can run so far. */
static bool is_needed(const opdock_comm *comm, const struct link *link) {
    for (const opdock_op *const *op = comm->device->collectives; *op; op++)
        EACH_ROUTE (route, comm->device, *op)
            for (uint32_t i = 0; i < route->routed && !can_run(comm, &route->candidates[i]); i++)
                if (comm_link(comm, route->candidates[i].impl) == link)
                    return true;
    return false;
}

/* Sorts as transports are tried: standbys last, then by name. */
struct turn {
    char key[OPDOCK_GATHER_BYTES];
};
static const struct turn last_turn = {"2"};

static struct link *next_link(const opdock_comm *comm, struct turn *turn) {
    struct link *next = NULL;
    *turn = last_turn;
    EACH (struct link, link, comm->links) {
        struct turn own = {""};
        snprintf(own.key, sizeof own.key, "%d%s", !!link->impl->transport.standby, link->name);
        if (!link->open && !link->refusal && strcmp(own.key, turn->key) < 0) {
            *turn = own;
            next = link;
        }
    }
    return next;
}

static opdock_status open_here(opdock_comm *comm, struct link *link, struct meeting *meeting) {
    const struct impl *impl = link->impl;
    if (!meeting->options->open_all && !link->routed)
        return FAIL(OPDOCK_ERROR_UNSUPPORTED, "the config uses another");
    if (!meeting->options->open_all && impl->transport.standby && !is_needed(comm, link))
        return FAIL(OPDOCK_ERROR_UNSUPPORTED,
                    "%s is on standby; prefer it, or create the communicator with open_all",
                    link->name);
    TRY(meeting_share(meeting, "", 0)); /* no rank starts on what another will not */
    int64_t flags[OPDOCK_MAX_FLAGS];
    flags_resolve(impl->plugin, (struct calls){.device = comm->device}, flags, NULL);
    opdock_job job = device_job(comm->device);
    job.state = link->plugin_state;
    job.flags = flags;
    job.group = &comm->group;
    intptr_t previous = 0;
    TRY(device_enter(comm->device, &previous));
    const opdock_status status = impl->transport.open(&job, &meeting->setup, &link->state);
    device_leave(comm->device, previous);
    link->open = status == OPDOCK_OK;
    return link->open ? status : BLAME(status, "%s", link->name);
}

static void refuse(opdock_comm *comm, struct link *link) {
    log_line(comm->device->context, LOG_INFO, "%s", opdock_last_error());
    link->refusal = arena_format(&comm->arena, "%s", opdock_last_error());
    link->refusal = link->refusal ? link->refusal : "out of memory";
    link_close(comm, link);
}

/* `*more` is false once no rank has a transport left to try. */
static opdock_status try_next(opdock_comm *comm, struct meeting *meeting, bool *more) {
    struct turn turn;
    struct link *link = next_link(comm, &turn);
    TRY(meeting_share(meeting, &turn, sizeof turn));
    int32_t lacking = -1;
    bool first = true;
    for (int32_t rank = 0; rank < comm->group.ranks; rank++) {
        const int order = strncmp(meeting->notes[rank].body, turn.key, sizeof turn);
        first &= order >= 0;
        lacking = order > 0 && lacking < 0 ? rank : lacking;
    }
    *more = link || !first;
    if (!link || !first)
        return OPDOCK_OK;
    if (lacking >= 0)
        set_message("rank %d lacks %s", lacking, link->name);
    if (lacking >= 0 || meeting_settle(meeting, open_here(comm, link, meeting)) != OPDOCK_OK)
        refuse(comm, link);
    return meeting->broken ? FAIL(OPDOCK_ERROR_COMM, "%s", meeting->reason) : OPDOCK_OK;
}

static uint64_t hash_text(uint64_t hash, const char *text) {
    return opdock_hash(hash, text, strlen(text) + 1);
}

/* 0 if nothing can run. The ops' hashes are added, since plugins load in any order. */
static uint64_t hash_routes(const opdock_comm *comm) {
    uint64_t sum = 0;
    for (const opdock_op *const *op = comm->device->collectives; *op; op++) {
        uint64_t hash = hash_text(0, (*op)->def.name);
        bool runs = false;
        EACH_ROUTE (route, comm->device, *op) {
            hash = hash_text(hash, "|");
            for (uint32_t i = 0; i < route->routed; i++) {
                if (!can_run(comm, &route->candidates[i]))
                    continue;
                hash = hash_text(hash, route->candidates[i].impl->name);
                runs = true;
            }
        }
        sum += runs ? hash : 0;
    }
    return sum;
}

static opdock_status compare_routes(const opdock_comm *comm, struct meeting *meeting) {
    const uint64_t own[] = {hash_routes(comm), comm->device->fallback != NULL};
    TRY(meeting_share(meeting, own, sizeof own));
    for (int32_t rank = 1; rank < comm->group.ranks; rank++)
        if (memcmp(meeting->notes[rank].body, meeting->notes[0].body, sizeof own) != 0)
            return FAIL(
                OPDOCK_ERROR_CONFIG,
                "ranks 0 and %d route collectives differently; give them one config and profile",
                rank);
    if (own[0] || comm->device->fallback)
        return OPDOCK_OK;
    set_message("no collective can run on %s with %d ranks%s", comm->device->info.name,
                comm->group.ranks,
                comm->links ? "" : "; with \"fallback: host\" they go through the host");
    EACH (const struct link, link, comm->links)
        set_message("%s; %s", opdock_last_error(), link->refusal);
    return OPDOCK_ERROR_UNSUPPORTED;
}

opdock_status links_open(opdock_comm *comm, struct meeting *meeting) {
    TRY(meeting_settle(meeting, find_links(comm)));
    for (bool more = true; more;)
        TRY(try_next(comm, meeting, &more));
    return compare_routes(comm, meeting);
}
