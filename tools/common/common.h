/* Declares what all subcommands share: the session, messages, string lists, queries of the
 * library and the choice of cases. The command uses only the library's public headers. */
#ifndef OPDOCK_TOOLS_COMMON_H
#define OPDOCK_TOOLS_COMMON_H

#include "common/json.h"

#include <opdock/opdock.h>
#include <opdock/sdk/text.h>

#include <stdio.h>

enum exit_status { EXIT_DONE, EXIT_FAILED, EXIT_USAGE };
enum { MAX_RANKS = 64 };

/* A list that owns its strings. All zeros is an empty list. */
struct string_list {
    char **items;
    size_t count;
};

/* One run of the command. */
struct session {
    /* The options and operands of the command line. */
    const char *config, *device_name, *impl, *plugin, *classes, *cases;
    char *flags;
    bool json, list_only, quick, strict;
    bool device_has_index, ranks_given;
    uint64_t seed;
    int32_t ranks;
    double timeout; /* 0 leaves the library's default */
    struct string_list operands;
    struct string_list outputs; /* the paths of -o or --svg */

    struct destination *destinations; /* one for each of `outputs` */
    opdock_context *context;
    opdock_scope *scope; /* holds --flag and --impl */
    struct json listing; /* the JSON of opdock_list, after session_load_listing */
};

/* ---- messages.c ---- */

/* Prints "opdock: ..." to standard error, and returns `status`. A warning passes EXIT_DONE. */
enum exit_status print_error(enum exit_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Turns the library's status into an exit status, and prints the message of a failure. */
enum exit_status report_status(opdock_status status);
/* Like report_status, for a call whose failure means that the command line is wrong. */
enum exit_status report_usage(opdock_status status);
/* Replaces the progress line, if standard error is a terminal. NULL clears the line. */
void show_progress(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Closes the outermost JSON object, prints the text and frees it. */
void print_json_object(opdock_text *json);
/* Returns the result of a small allocation, or exits with "out of memory" if it is NULL. */
void *must(void *memory);

/* ---- strings.c ---- */

/* Returns a new string, which the caller frees. */
char *format_string(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Appends a copy of `text`. */
void string_list_add(struct string_list *list, const char *text);
/* Appends `text` itself, which the list then owns. */
void string_list_take(struct string_list *list, char *text);
bool string_list_contains(const struct string_list *list, const char *text);
/* Returns the strings with spaces between them. The caller frees the result. */
char *string_list_join(const struct string_list *list);
void string_list_free(struct string_list *list);

/* ---- command_line.c ---- */

enum subcommand { LIST, RUN, EXPLAIN, CHECK, BENCH, TUNE, NO_SUBCOMMAND };

/* Fills in the session from the arguments after the program's name. `*subcommand` is NO_SUBCOMMAND
 * if nothing is left to run: after an error, --help or --version. */
enum exit_status command_line_read(char **args, struct session *session,
                                   enum subcommand *subcommand);

/* ---- queries.c ---- */

/* Lists the implementations that may be named for the case and that --impl allows. `*routed` is the
 * index of the one that the case is routed to, or -1. */
enum exit_status session_candidates(const struct session *session, opdock_device *device,
                                    const opdock_case *parsed, struct string_list *names,
                                    int *routed);
/* Parses the JSON of opdock_explain, and prints the context's new warnings. On success the caller
 * frees `*root`. */
enum exit_status session_explain(opdock_device *device, const opdock_case *parsed,
                                 const opdock_scope *scope, struct json *root);
/* Fills in `session->listing`, which loads every plugin. */
enum exit_status session_load_listing(struct session *session);
/* Adds the names in one array of the listing: "ops" or "devices". */
enum exit_status session_names(struct session *session, const char *key, struct string_list *names);
/* Adds "plugin.flag=value" for each value that the listing suggests trying with `impl`. */
void session_flag_settings(const struct session *session, const char *op, const char *impl,
                           struct string_list *settings);

/* ---- classes.c ---- */

/* Returns the typical case of a class, starting with the op's name, or NULL if no call has that
 * class. The caller frees it. */
char *typical_case(opdock_context *context, const opdock_op_info *op, uint32_t class_index,
                   const char *dtype);
/* Returns the name of a case's class, which is its op and its typical arguments, or NULL if the
 * case is invalid. The caller frees it. */
char *class_name_of(opdock_context *context, opdock_device *device, const char *case_text);

/* ---- cases.c ---- */

/* Returns whether the command line gives cases rather than names of ops. */
bool cases_are_given(const struct session *session);
/* Chooses the cases to check or time on a device. If none are given, it takes those that the named
 * ops have for the purpose or for --classes. If no op is named either, it takes every op's. */
enum exit_status cases_choose(struct session *session, const opdock_device *device,
                              opdock_purpose purpose, struct string_list *cases);
void cases_print(const struct string_list *cases, bool json);
/* Chooses the cases and prints them, for --list. */
enum exit_status cases_list(struct session *session, opdock_purpose purpose);

/* ---- case_file.c ---- */

/* Reads the distinct cases for a kind of device from the file of --cases. Unless `calls` is NULL,
 * it receives an array of each case's number of calls, which the caller frees. */
enum exit_status case_file_read(const struct session *session, const char *kind,
                                struct string_list *cases, uint64_t **calls);

/* ---- op_cases.c ---- */

/* Adds the cases that the op lists for the purpose and kind, each starting with the op's name. */
enum exit_status op_cases_expand(const opdock_op_info *op, const char *purpose, const char *kind,
                                 struct string_list *cases);

#endif
