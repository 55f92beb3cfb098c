/* The parts of `opdock tune`. */
#ifndef OPDOCK_TOOLS_TUNE_H
#define OPDOCK_TOOLS_TUNE_H

#include "bench/timer.h"
#include "common/files.h"

enum { MOST_CASES = 3 }; /* of a class, the most called */

/* Implementations that were found wrong in one class, and for each what was found. */
struct bars {
    struct words impls, problems;
};

/* The cases that stand for one class. */
struct heat {
    const char *spelled[MOST_CASES];
    double calls[MOST_CASES];
    size_t count;
    uint64_t bytes; /* that they move */
    bool typical;   /* its case is the op's own, and nobody's call */
    char *class_name;
    struct bars bars; /* that the profile's file holds already */
};

/* ---- duel.c ---- */

enum { KEPT_SAMPLES = 31 };

/* An implementation with values for its flags, timed on the cases of a heat that it takes. */
struct runner {
    struct timer timers[MOST_CASES]; /* with no field for a case that it declines */
    double samples[KEPT_SAMPLES];    /* of the first case */
    size_t sample_count;
};

/* Whether the challenger is faster, and by more than noise could explain. */
opdock_status duel(const struct heat *heat, struct runner *challenger, struct runner *holder,
                   bool *wins);
/* Its time for the first case, taking samples if it has few; 0 if it declines that. */
opdock_status runner_seconds(struct runner *runner, double *seconds);

/* ---- contest.c ---- */

struct verdict {
    char *finding; /* a route of a profile, as JSON, to be freed; NULL if nothing takes the cases */
    bool changed;  /* from the order and flags that there would be without a profile */
    bool wrong;    /* a candidate is, if only under some flag */
};

/* Checks and times the candidates for a class. A failure is reported, and concerns it alone. */
enum exit_status contest_hold(const struct session *session, opdock_device *device,
                              struct team *team, const struct heat *heat, struct verdict *verdict);

/* ---- shrink.c ---- */

/* A case like this one whose tensors are small enough for a reference, to be freed. */
char *case_shrunk(const struct session *session, const char *spelled);

/* ---- profile.c ---- */

/* Fails unless the file could be merged into. `*root` is what it holds, to be freed. */
enum exit_status profile_read(const struct destination *to, struct json *root);
/* Gives the heats the bars that the profile has for their classes on such a device, and that hold
 * since their plugins have not changed. */
void profile_find_bars(const struct session *session, opdock_device *device, struct json root,
                       struct heat *heats, size_t count);
/* What was found of the implementation, or NULL. */
const char *bars_problem(const struct bars *bars, const char *impl);
void bars_free(struct bars *bars);
/* Puts the findings in place of those for their classes on such a device, and keeps all else. */
enum exit_status profile_merge(const struct session *session, opdock_device *device,
                               const struct destination *to, const struct words *findings);

#endif
