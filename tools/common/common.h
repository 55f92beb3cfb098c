/* The opdock command: what its subcommands share. It sees the public headers only. */
#ifndef OPDOCK_COMMAND_H
#define OPDOCK_COMMAND_H

#include "common/json.h"

#include <opdock/opdock.h>
#include <opdock/sdk/text.h>

#include <stdio.h>

enum exit_status { EXIT_DONE, EXIT_FAILED, EXIT_USAGE };
enum { MOST_RANKS = 64 };

/* A list that owns its strings. */
struct words {
    char **items;
    size_t count;
};

struct session {
    /* From the command line. */
    const char *config, *device_name, *impl, *plugin, *classes, *cases;
    char *flags;
    bool json, list_only, quick;
    bool device_has_index, ranks_given;
    uint64_t seed;
    int32_t ranks;
    double timeout;                 /* 0 is the library's */
    struct words operands, outputs; /* the second are of -o or --svg */

    struct destination *destinations; /* of the outputs */
    opdock_context *context;
    opdock_scope *scope; /* holds --flag and --impl */
    struct json listing; /* once it has been asked for */
};

typedef enum exit_status subcommand(struct session *session);
subcommand list_main, run_main, explain_main, check_main, bench_main, tune_main;

/* ---- session.c ---- */

/* Prints "opdock: ..." and returns `status`. */
enum exit_status complain(enum exit_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Prints the library's message for a failure. EXIT_DONE if there was none. */
enum exit_status report(opdock_status status);
/* The same, where the failure is one of the command line. */
enum exit_status report_usage(opdock_status status);
/* Exits if a small allocation has failed. */
void *must(void *memory);
/* A new string, to be freed. */
char *formatted(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Closes the outermost object, prints it and frees it. */
void print_json_object(opdock_text *json);
/* Replaces the line of progress, on a terminal only; NULL clears it. */
void progress(const char *format, ...) __attribute__((format(printf, 1, 2)));

void words_add(struct words *words, const char *text);
/* The same for a string that is to be freed, which it takes over. */
void words_take(struct words *words, char *text);
bool words_contain(const struct words *words, const char *text);
char *words_join(const struct words *words);
void words_free(struct words *words);

/* The implementations that could be named for the case, within --impl, and in `*routed` the index
 * of the one that takes it, or -1. */
enum exit_status session_candidates(const struct session *session, opdock_device *device,
                                    const opdock_case *parsed, struct words *names, int *routed);
/* The JSON of opdock_explain, to be freed if this succeeds. Prints the context's new warnings. */
enum exit_status session_explain(opdock_device *device, const opdock_case *parsed,
                                 const opdock_scope *scope, struct json *root);
/* Fills in `listing`, and so loads every plugin. */
enum exit_status session_list(struct session *session);
/* The names in one array of the listing: "ops" or "devices". */
enum exit_status session_names(struct session *session, const char *key, struct words *names);
/* From the listing, "plugin.flag=value" for each value worth trying with an implementation. */
void session_tries(const struct session *session, const char *op, const char *impl,
                   struct words *tries);

/* ---- cases.c ---- */

/* Whether the command line gives cases, and not ops. */
bool cases_are_given(const struct session *session);
/* The cases to check or time on a device: those that are given, or else those that the named ops
 * have for the purpose or for --classes; with none named, every op's. */
enum exit_status cases_choose(struct session *session, const opdock_device *device,
                              opdock_purpose purpose, struct words *cases);
void cases_print(const struct words *cases, bool json);
/* Chooses and prints them, for --list. */
enum exit_status cases_list(struct session *session, opdock_purpose purpose);
/* The typical case of a class, with its op's name, to be freed; NULL if no call has that class. */
char *case_of_class(const struct session *session, const opdock_op_info *op, uint32_t class_index,
                    const char *dtype);
/* "OP TYPICAL CASE", which names the class of a case; to be freed. NULL if the case is invalid. */
char *class_of_case(const struct session *session, opdock_device *device, const char *spelled);

/* ---- recording.c ---- */

/* Reads --cases: the distinct cases for the kind, and unless `calls` is NULL how often each was
 * called, in an array to be freed. */
enum exit_status recording_read(const struct session *session, const char *kind,
                                struct words *cases, uint64_t **calls);

/* ---- caselist.c ---- */

/* Adds the cases, each starting with the op's name, that its list has for the purpose and kind. */
enum exit_status caselist_expand(const opdock_op_info *op, const char *purpose, const char *kind,
                                 struct words *cases);

#endif
