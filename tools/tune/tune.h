/* Declares the subcommand that measures candidates and writes a profile, and its parts. */
#ifndef OPDOCK_TOOLS_TUNE_H
#define OPDOCK_TOOLS_TUNE_H

#include "bench/timer.h"
#include "common/files.h"

enum { MAX_CASES = 3 }; /* a class is tuned on this many of its most called cases */

/* The implementations that were found wrong in one class, and the reason for each. */
struct barred_impls {
    struct string_list impls, reasons;
};

/* The cases on which one class is tuned. */
struct class_cases {
    const char *texts[MAX_CASES];
    double calls[MAX_CASES]; /* each case's weight */
    size_t count;
    uint64_t bytes; /* the bytes that the cases move together */
    bool typical;   /* the case is the op's typical one, not one that the user gave */
    char *class_name;
    struct barred_impls barred; /* from the existing profile */
};

/* ---- tune.c ---- */

enum exit_status tune_main(struct session *session);

/* ---- class_cases.c ---- */

/* Groups cases by class, with the smallest class first so that an interrupted run has finished the
 * most. `calls` may be NULL. The result points into `cases`, and needs freeing even on failure. */
enum exit_status class_cases_group(const struct session *session, opdock_device *device,
                                   const struct string_list *cases, const uint64_t *calls,
                                   struct class_cases **classes, size_t *class_count);
void class_cases_free(struct class_cases *classes, size_t count);

/* ---- tune_class.c ---- */

struct class_result {
    char *route;  /* a profile's route as JSON, to be freed; NULL if nothing accepts the cases */
    bool changed; /* the order or the flags differ from those without a profile */
    bool wrong;   /* a candidate gave wrong results, if only under some flag */
};

/* Checks and times the candidates for a class. A failure is printed, and affects no other class. */
enum exit_status tune_class(const struct session *session, opdock_device *device,
                            struct ranks *ranks, const struct class_cases *cases,
                            struct class_result *result);

/* ---- compare_timings.c ---- */

enum { KEPT_SAMPLES = 31 };

/* The timers and samples of one candidate on the cases of a class. */
struct timings {
    struct timer timers[MAX_CASES]; /* a timer has no buffers if its case was declined */
    double samples[KEPT_SAMPLES];   /* of the first case */
    size_t sample_count;
};

/* Sets `*wins` if the challenger is faster by more than noise could explain. */
opdock_status compare_timings(const struct class_cases *cases, struct timings *challenger,
                              struct timings *incumbent, bool *wins);
/* Gives the time for the first case, or 0 if that was declined. Takes samples if there are few. */
opdock_status median_seconds(struct timings *timings, double *seconds);

/* ---- shrink.c ---- */

/* Returns a similar case that is small enough for the reference. The caller frees it. */
char *shrink_case(const struct session *session, const char *case_text);

/* ---- tune_report.c ---- */

/* The counts are of classes. */
struct tune_report {
    bool json;
    size_t tuned, changed, failed, wrong;
    opdock_text results; /* JSON */
};

/* Counts and prints a class's result. Text shows a typical case only if its route changed. */
void tune_report_add(struct tune_report *report, const struct class_result *result, bool typical);
void tune_report_summary(struct tune_report *report, const opdock_device_info *info,
                         const char *path);

/* ---- barred.c ---- */

/* Returns why the implementation is barred, or NULL if it is not. */
const char *barred_reason(const struct barred_impls *barred, const char *impl);
/* Adds one member of a route's "wrong", unless that implementation is barred already. */
void barred_add(struct barred_impls *barred, struct json wrong, size_t index);
/* Adds every member of the route's "wrong". */
void barred_add_all(struct barred_impls *barred, struct json route);
void barred_free(struct barred_impls *barred);

/* ---- profile_file.c ---- */

/* Reads the existing profile into `*root`, which the caller frees. Fails if new routes could not be
 * merged into the file. */
enum exit_status profile_read(const struct destination *to, struct json *root);
/* Merges routes, each a JSON text, into the file. */
enum exit_status profile_save(const struct session *session, opdock_device *device,
                              const struct destination *to, const struct string_list *new_routes);

/* ---- profile_merge.c ---- */

/* Gives each class the implementations that the profile bars from it on this model of device. A bar
 * is dropped if its plugin's version has changed. */
void profile_find_barred(const struct session *session, opdock_device *device, struct json root,
                         struct class_cases *classes, size_t count);
/* Returns the profile `root` as YAML, with the new routes in place of those for the same classes on
 * this model of device. All else is kept. The caller frees the text. */
char *profile_merge(const struct session *session, opdock_device *device, struct json root,
                    const struct string_list *new_routes);

#endif
