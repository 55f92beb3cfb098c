/* Says why a candidate does or does not run a call. */
#include "call/call.h"

#include <stdio.h>
#include <string.h>

struct verdict candidate_verdict(struct call *call, const struct candidate *candidate,
                                 const struct candidate *chosen) {
    static const char *const names[] = {"excluded", "excluded", "on request", "denied",
                                        "unavailable"};
    if (!call_allows(call, candidate))
        return (struct verdict){names[candidate->eligibility],
                                candidate->reason ? candidate->reason : "the caller named another"};
    size_t scratch = 0;
    const char *refusal = call_try_candidate(call, candidate, &scratch);
    return (struct verdict){refusal               ? "declined"
                            : candidate == chosen ? "chosen"
                                                  : "accepts",
                            refusal};
}

/* The message is set last, since planning a candidate's steps may overwrite it. */
opdock_status call_fail_unrouted(struct call *call, const opdock_device *device) {
    const struct route *route = call->route;
    char reasons[MESSAGE_CAPACITY] = "";
    if (route->use)
        snprintf(reasons, sizeof reasons, "; %s uses only \"%s\"", route->use->where,
                 route->use->text);
    for (uint32_t i = 0; i < route->count; i++) {
        const size_t length = strlen(reasons);
        snprintf(reasons + length, sizeof reasons - length, "; %s: %s",
                 route->candidates[i].impl->name,
                 candidate_verdict(call, &route->candidates[i], NULL).reason);
    }
    return FAIL(OPDOCK_ERROR_UNSUPPORTED, "%s: no implementation on %s takes this %s call%s",
                call->op->def.name, device->info.name, opdock_type_name(call->type), reasons);
}
