/* Says why a candidate does or does not run a call. */
#include "call/call.h"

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

opdock_status call_fail_unrouted(struct call *call, const opdock_device *device) {
    const struct route *route = call->route;
    set_message("%s: no implementation on %s takes this %s call", call->op->def.name,
                device->info.name, opdock_type_name(call->type));
    if (route->use)
        set_message("%s; %s uses only \"%s\"", opdock_last_error(), route->use->where,
                    route->use->text);
    for (uint32_t i = 0; i < route->count; i++)
        set_message("%s; %s: %s", opdock_last_error(), route->candidates[i].impl->name,
                    candidate_verdict(call, &route->candidates[i], NULL).reason);
    return OPDOCK_ERROR_UNSUPPORTED;
}
