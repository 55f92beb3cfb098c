/* Opens the same transports in the same order on all ranks of a new communicator, and checks that
 * the ranks are left with the same routes. */
#include "comm/comm.h"

#include <opdock/sdk/hash.h>

#include <stdio.h>
#include <string.h>

/* Iterates over the routes of one of the device's ops. */
#define EACH_ROUTE(route, device, op)                                                              \
    for (const struct route *route = NULL, *const *at = (device)->ops[(op)->index].routes,         \
                            *const *end = at + route_count(op);                                    \
         at < end && (route = *at); at++)

static opdock_status add_transport(opdock_comm *comm, const struct candidate *candidate) {
    const struct impl *impl = candidate->impl;
    struct transport *transport = comm_transport(comm, impl);
    if (!transport) {
        transport = arena_array(&comm->arena, 1, sizeof *transport);
        if (!transport)
            return OPDOCK_ERROR_MEMORY;
        *transport =
            (struct transport){.impl = impl,
                               .plugin_state = candidate->state,
                               .name = arena_format(&comm->arena, "%s/%s %s", impl->plugin->name,
                                                    impl->transport.name, impl->plugin->version)};
        if (!transport->name)
            return OPDOCK_ERROR_MEMORY;
        APPEND(comm->transports, transport);
    }
    transport->routed |= candidate->eligibility == ROUTED;
    return OPDOCK_OK;
}

static opdock_status find_transports(opdock_comm *comm) {
    for (const opdock_op *const *op = comm->base.device->collectives; *op; op++) {
        EACH_ROUTE (route, comm->base.device, *op)
            for (uint32_t i = 0; i < route->selectable; i++)
                if (route->candidates[i].impl->def.transport)
                    TRY(add_transport(comm, &route->candidates[i]));
    }
    return OPDOCK_OK;
}

static bool can_run(const opdock_comm *comm, const struct candidate *candidate) {
    const struct transport *transport = comm_transport(comm, candidate->impl);
    return !transport || transport->open;
}

/* Whether some route ranks the transport above every candidate that can already run. */
static bool is_needed(const opdock_comm *comm, const struct transport *transport) {
    for (const opdock_op *const *op = comm->base.device->collectives; *op; op++)
        EACH_ROUTE (route, comm->base.device, *op)
            for (uint32_t i = 0; i < route->routed && !can_run(comm, &route->candidates[i]); i++)
                if (comm_transport(comm, route->candidates[i].impl) == transport)
                    return true;
    return false;
}

/* A key that sorts transports in the order they are tried: standbys last, then by name. */
struct order_key {
    char key[OPDOCK_GATHER_BYTES];
};
static const struct order_key last_key = {"2"};

static struct transport *next_transport(const opdock_comm *comm, struct order_key *order_key) {
    struct transport *next = NULL;
    *order_key = last_key;
    EACH (struct transport, transport, comm->transports) {
        struct order_key own = {""};
        snprintf(own.key, sizeof own.key, "%d%s", !!transport->impl->transport.standby,
                 transport->name);
        if (!transport->open && !transport->refusal && strcmp(own.key, order_key->key) < 0) {
            *order_key = own;
            next = transport;
        }
    }
    return next;
}

static opdock_status open_on_this_rank(opdock_comm *comm, struct transport *transport,
                                       struct bootstrap *bootstrap) {
    const struct impl *impl = transport->impl;
    if (!bootstrap->options->open_all && !transport->routed)
        return FAIL(OPDOCK_ERROR_UNSUPPORTED, "the config uses another");
    if (!bootstrap->options->open_all && impl->transport.standby && !is_needed(comm, transport))
        return FAIL(OPDOCK_ERROR_UNSUPPORTED,
                    "%s is on standby; prefer it, or create the communicator with open_all",
                    transport->name);
    TRY(bootstrap_gather(bootstrap, "", 0)); /* start only if every rank will */
    int64_t flags[OPDOCK_MAX_FLAGS];
    flags_resolve(impl->plugin, (struct flag_target){.device = comm->base.device}, flags, NULL);
    opdock_job job = device_job(comm->base.device);
    job.state = transport->plugin_state;
    job.flags = flags;
    job.group = &comm->base.group;
    intptr_t previous = 0;
    TRY(device_enter(comm->base.device, &previous));
    const opdock_status status = impl->transport.open(&job, &bootstrap->setup, &transport->state);
    device_leave(comm->base.device, previous);
    transport->open = status == OPDOCK_OK;
    return transport->open ? status : WRAP_FAILURE(status, "%s", transport->name);
}

static void mark_refused(opdock_comm *comm, struct transport *transport) {
    log_line(comm->base.device->registry->log, LOG_INFO, "%s", opdock_last_error());
    transport->refusal = arena_format(&comm->arena, "%s", opdock_last_error());
    transport->refusal = transport->refusal ? transport->refusal : "out of memory";
    transport_close(comm, transport);
}

/* `*more` is false once no rank has a transport left to try. */
static opdock_status try_next(opdock_comm *comm, struct bootstrap *bootstrap, bool *more) {
    struct order_key order_key;
    struct transport *transport = next_transport(comm, &order_key);
    TRY(bootstrap_gather(bootstrap, &order_key, sizeof order_key));
    int32_t lacking = -1;
    bool first = true;
    for (int32_t rank = 0; rank < comm->base.group.ranks; rank++) {
        const int order = strncmp(bootstrap->packets[rank].body, order_key.key, sizeof order_key);
        first &= order >= 0;
        lacking = order > 0 && lacking < 0 ? rank : lacking;
    }
    *more = transport || !first;
    if (!transport || !first)
        return OPDOCK_OK;
    if (lacking >= 0)
        set_message("rank %d lacks %s", lacking, transport->name);
    if (lacking >= 0 ||
        bootstrap_agree(bootstrap, open_on_this_rank(comm, transport, bootstrap)) != OPDOCK_OK)
        mark_refused(comm, transport);
    return bootstrap->broken ? FAIL(OPDOCK_ERROR_COMM, "%s", bootstrap->reason) : OPDOCK_OK;
}

static uint64_t hash_text(uint64_t hash, const char *text) {
    return opdock_hash(hash, text, strlen(text) + 1);
}

/* Hashes the candidates that can run, or returns 0 if there are none. The ops' hashes are added,
 * since plugins load in any order. */
static uint64_t hash_routes(const opdock_comm *comm) {
    uint64_t sum = 0;
    for (const opdock_op *const *op = comm->base.device->collectives; *op; op++) {
        uint64_t hash = hash_text(0, (*op)->def.name);
        bool runs = false;
        EACH_ROUTE (route, comm->base.device, *op) {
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

static opdock_status compare_routes(const opdock_comm *comm, struct bootstrap *bootstrap) {
    const uint64_t own[] = {hash_routes(comm), comm->base.device->fallback != NULL};
    TRY(bootstrap_gather(bootstrap, own, sizeof own));
    for (int32_t rank = 1; rank < comm->base.group.ranks; rank++)
        if (memcmp(bootstrap->packets[rank].body, bootstrap->packets[0].body, sizeof own) != 0)
            return FAIL(
                OPDOCK_ERROR_CONFIG,
                "ranks 0 and %d route collectives differently; give them one config and profile",
                rank);
    if (own[0] || comm->base.device->fallback)
        return OPDOCK_OK;
    set_message("no collective can run on %s with %d ranks%s", comm->base.device->info.name,
                comm->base.group.ranks,
                comm->transports ? "" : "; with \"fallback: host\" they go through the host");
    EACH (const struct transport, transport, comm->transports)
        set_message("%s; %s", opdock_last_error(), transport->refusal);
    return OPDOCK_ERROR_UNSUPPORTED;
}

opdock_status transports_open(opdock_comm *comm, struct bootstrap *bootstrap) {
    TRY(bootstrap_agree(bootstrap, find_transports(comm)));
    for (bool more = true; more;)
        TRY(try_next(comm, bootstrap, &more));
    return compare_routes(comm, bootstrap);
}
