/* What every layer of the engine uses: errors, arenas, the log, files and short texts. */
#ifndef OPDOCK_BASE_H
#define OPDOCK_BASE_H

#include <opdock/opdock.h>
#include <opdock/plugin.h>

#include <sys/stat.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define PRINTF(at) __attribute__((format(printf, at, (at) + 1)))
/* Iterates over a list that is linked through `next`. */
#define EACH(type, item, head) for (type *item = (head); item; item = item->next)
/* Adds `item` at the end of such a list. */
#define APPEND(head, item)                                                                         \
    do {                                                                                           \
        __typeof__(head) *tail = &(head);                                                          \
        while (*tail)                                                                              \
            tail = &(*tail)->next;                                                                 \
        *tail = (item);                                                                            \
    } while (0)
/* Returns a failure to the caller. Use it only where nothing needs releasing. */
#define TRY(expression)                                                                            \
    do {                                                                                           \
        opdock_status tried = (expression);                                                        \
        if (__builtin_expect(tried != OPDOCK_OK, 0))                                               \
            return tried;                                                                          \
    } while (0)

/* ---- error.c: the thread's error message ---- */

enum { MESSAGE_CAPACITY = 2048 };

void set_message(const char *format, ...) PRINTF(1) __attribute__((cold));
/* The `fail` that plugins get. */
opdock_status plugin_fail(opdock_status status, const char *format, ...) PRINTF(2);
/* Puts a prefix before the message of a plugin's failure, or says that the plugin gave none. */
void wrap_message(const char *format, ...) PRINTF(1) __attribute__((cold));
/* These are macros so that compilers and analysers see which status results. */
#define FAIL(status, ...) (set_message(__VA_ARGS__), (status))
#define WRAP_FAILURE(status, ...) (wrap_message(__VA_ARGS__), (status))
#define NEED(pointer)                                                                              \
    do {                                                                                           \
        if (!(pointer))                                                                            \
            return FAIL(OPDOCK_ERROR_VALUE, "%s: %s is NULL", __func__, #pointer);                 \
    } while (0)
#define OUT_OF_MEMORY() FAIL((opdock_status)OPDOCK_ERROR_MEMORY, "out of memory")

/* Sets the message from `errno` and the path. Returns `status`, unless memory ran out. */
opdock_status fail_errno(opdock_status status, const char *path);

/* ---- services.c ---- */

extern const opdock_host host_services;

/* What a job's `frame` points to. call/steps.c implements it. */
struct frame {
    opdock_status (*call)(struct frame *frame, uint32_t callee, const opdock_value *args,
                          uint32_t count);
    opdock_status (*temporary)(struct frame *frame, opdock_type type, int32_t ndim,
                               const int64_t *shape, opdock_tensor *tensor);
};

/* ---- dtypes.c ---- */

/* Returns OPDOCK_TYPE_COUNT if no type has that name. */
opdock_type type_named(const char *name);

/* ---- arena.c, sized.c ---- */

struct arena {
    struct chunk *chunks;
    size_t left;
};

/* The array is zeroed. Both return NULL, with the message set, when memory runs out. */
void *arena_array(struct arena *arena, size_t count, size_t size);
char *arena_format(struct arena *arena, const char *format, ...) PRINTF(2);
void arena_free(struct arena *arena);

/* Copies a struct that starts with its size into ours, which may be longer or shorter. */
void copy_sized(void *ours, size_t our_size, const void *theirs);

/* ---- log.c ---- */

enum log_level { LOG_NONE, LOG_ERROR, LOG_WARNING, LOG_INFO, LOG_DEBUG };

struct warning {
    struct warning *next;
    const char *text;
};

struct log {
    struct arena *arena; /* holds the warnings */
    enum log_level level;
    struct warning *warnings, **warnings_end;
};

/* Sets the level from $OPDOCK_LOG. */
opdock_status log_read_level(struct log *log);
void log_line(const struct log *log, enum log_level level, const char *format, ...) PRINTF(3);
/* Logs the thread's message and keeps it as a warning. */
opdock_status warn(struct log *log);

/* ---- file.c ---- */

/* Fills in `file`, or fails with `refusal` if it is missing or anyone can write or replace it. */
opdock_status file_check_writers(opdock_status refusal, const char *path, struct stat *file);
/* The same for a plugin's file, which must also be a regular one. */
opdock_status file_check(const char *path, struct stat *file);
/* Returns a hash that changes when the file is replaced or written. */
uint64_t file_stamp(const struct stat *file);
/* Returns 0 if there is no such file. */
uint64_t file_stamp_at(const char *path);

/* ---- parse.c, version.c ---- */

/* These accept what people type: "1e3" and "0x10"; "yes", "True" and "on". */
bool parse_integer(const char *text, int64_t *value);
bool parse_real(const char *text, double *value);
bool parse_bool(const char *text, bool *value);
/* Returns the string's index in a list that ends in NULL, or -1. */
int string_index(const char *const *strings, const char *string);
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
/* Whether `text` has only those. */
bool is_name(const char *text);
/* Whether `text` is `name`, or starts with `name` and then `separator`. */
bool has_name_prefix(const char *text, const char *name, char separator);
/* Whether `name` is the plugin's own, or that of one of its flags, ops or implementations. */
bool belongs_to(const char *name, const char *plugin);
/* Returns a number below, at or above 0, as `a` is older than, the same as or newer than `b`. */
int version_compare(const char *a, const char *b);

/* ---- suggest.c ---- */

/* The valid name nearest to `wrong` so far. `text` is a "did you mean" to end a message with, or
 * empty if no name is near. */
struct suggestion {
    const char *wrong;
    size_t distance;
    char text[160];
};

void suggestion_consider(struct suggestion *suggestion, const char *name);
/* Whether the nearest name is so near that the wrong one is probably a typo. */
bool suggestion_is_close(const struct suggestion *suggestion);
/* If none of the names is near, this lists them, unless they are many. */
struct suggestion suggest_among(const char *wrong, const char *const *names);

#endif
