/* Declares the state and the steps of tuning one class. */
#ifndef OPDOCK_TOOLS_CANDIDATES_H
#define OPDOCK_TOOLS_CANDIDATES_H

#include "check/check_buffers.h"
#include "tune/tune.h"

/* An implementation with values for its flags. */
struct candidate {
    const char *name;
    long priority;
    struct string_list flags; /* "plugin.flag=value" */
    opdock_scope *scope;
    struct timings timings;
    bool active;            /* it accepts a case, and has not been found wrong */
    bool checked_full_size; /* it has passed check_full_size */
    char *wrong;            /* why it is wrong, or NULL */
    const char *barred;     /* why an earlier run found it wrong, or NULL */
};

/* A case to check candidates on. It is parsed, and its reference is run, when first needed. */
struct check_case {
    const char *case_text;
    opdock_case *parsed;
    struct check_buffers *buffers;
};

struct class_tuning {
    const struct session *session;
    opdock_device *device;
    struct ranks *ranks;
    const struct class_cases *cases;
    struct bench_buffers *buffers[MAX_CASES];
    struct check_case full_checks[MAX_CASES], small_check;
    struct candidate *candidates; /* in the order of the route */
    size_t count;
    bool changed, wrong; /* as in struct class_result */
    bool failed;         /* a step has failed, so the results are discarded */
};

/* ---- candidates.c ---- */

/* Fails the tuning unless `ok`, and prints its first problem. Returns false once it has failed. */
bool tuning_expect(struct class_tuning *tuning, bool ok, const char *problem);
/* Like tuning_expect, for a status from the library. */
bool tuning_expect_ok(struct class_tuning *tuning, opdock_status status);
/* Creates the candidates that opdock_explain has listed, in the order of their priorities. */
void candidates_create(struct class_tuning *tuning, struct json listed);
/* Creates the candidate's scope, and a timer for each case that it accepts. */
void candidate_prepare(struct class_tuning *tuning, struct candidate *candidate);
void candidate_free(struct candidate *candidate);

/* ---- check_candidates.c ---- */

/* Deactivates the candidates that are wrong or barred. Being right on these cases lifts no bar. If
 * one is wrong, the others take its calls, so they are all checked at full size. */
void check_candidates(struct class_tuning *tuning);
/* Returns whether the candidate is right on every case that it accepts, at full size. */
bool check_full_size(struct class_tuning *tuning, struct candidate *candidate);

/* ---- order_candidates.c ---- */

/* Returns the leader, or NULL if no candidate is active. */
struct candidate *order_candidates(struct class_tuning *tuning);
/* Returns the candidate's time for the first case, or 0 if it is inactive or declines that case. */
double candidate_seconds(struct class_tuning *tuning, struct candidate *candidate);

#endif
