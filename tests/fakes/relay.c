/* A transport that gathers three times as it opens, unless its flag has the last rank give up after
 * so many. Its all_reduce of dense tensors is wrong: it forgets the other ranks. As "picky", it
 * also declines by strides, in which ranks may differ. */
#include <opdock/ops.h>
#include <opdock/plugin.h>

#include <stdlib.h>
#include <string.h>

enum { GATHERS = 3, MOST_RANKS = 8 };

static opdock_status open_link(const opdock_job *job, const opdock_setup *setup, void **link) {
    const opdock_group *group = job->group;
    int32_t all[MOST_RANKS];
    for (int gathers = 0;; gathers++) {
        if (group->rank == group->ranks - 1 && gathers == job->flags[0])
            return job->host->fail(OPDOCK_ERROR_DEVICE, "the cable is loose");
        if (gathers == GATHERS)
            break;
        const opdock_status status = setup->all_gather(setup, &group->rank, sizeof *all, all);
        if (status != OPDOCK_OK)
            return status;
        if (all[group->ranks - 1] != group->ranks - 1)
            return job->host->fail(OPDOCK_ERROR_DEVICE, "the ranks are out of order");
    }
    *link = malloc(1); /* a leak shows if it is not closed */
    return OPDOCK_OK;
}

static opdock_status check(void *link) {
    (void)link;
    return OPDOCK_OK;
}

static void ignore(void *link) {
    (void)link;
}

static int32_t priority(const opdock_job *job) {
    (void)job;
    return 1000;
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    const opdock_arg *x = &job->args[OPDOCK_ALL_REDUCE_X];
    *scratch_bytes = 0;
    return x->ndim && x->strides[0] < 0 && strcmp(FAULT, "picky") == 0 ? "it runs backward" : NULL;
}

static opdock_status run(const opdock_job *job) {
    const opdock_arg *x = &job->args[OPDOCK_ALL_REDUCE_X];
    memmove(job->args[OPDOCK_ALL_REDUCE_OUT].first, x->first,
            (size_t)(x->count * opdock_type_size(x->type)));
    return OPDOCK_OK;
}

opdock_status opdock_plugin_entry(const opdock_host *host, const opdock_plugin **plugin) {
    static const opdock_transport cable = {sizeof cable, false,  "cable", open_link,
                                           check,        ignore, free};
    static const opdock_impl selfish = {.size = sizeof selfish,
                                        .name = "selfish",
                                        .op = "all_reduce",
                                        .kind = "cpu",
                                        .priority = priority,
                                        .accepts = accepts,
                                        .run = run,
                                        .transport = &cable};
    static const opdock_flag quits = {
        .size = sizeof quits, .name = "quits", .preset = -1, .min = -1, .max = GATHERS};
    static const opdock_impl *const impls[] = {&selfish, NULL};
    static const opdock_flag *const flags[] = {&quits, NULL};
    static const opdock_plugin self = {
        .size = sizeof self, .abi = OPDOCK_ABI, .name = FAULT, .impls = impls, .flags = flags};
    (void)host;
    *plugin = &self;
    return OPDOCK_OK;
}
