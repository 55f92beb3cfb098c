/* What every part of the engine uses: errors, the log, memory, and the reading of words. */
#ifndef OPDOCK_BASE_H
#define OPDOCK_BASE_H

#include <opdock/opdock.h>
#include <opdock/plugin.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define PRINTF(at) __attribute__((format(printf, at, (at) + 1)))
/* Walks a list that is linked through `next`. */
#define EACH(type, item, head) for (type *item = (head); item; item = item->next)
/* Passes a failure up. Only for where nothing needs releasing. */
#define TRY(expression)                                                                            \
    do {                                                                                           \
        opdock_status tried = (expression);                                                        \
        if (__builtin_expect(tried != OPDOCK_OK, 0))                                               \
            return tried;                                                                          \
    } while (0)

/* ---- error.c ---- */

enum { MESSAGE_CAPACITY = 2048 };

extern const opdock_host host_services;

void set_message(const char *format, ...) PRINTF(1) __attribute__((cold));
/* Puts a subject before the message of a plugin's failure, or says that the plugin gave none. */
void set_culprit(const char *format, ...) PRINTF(1) __attribute__((cold));
/* Macros, so that compilers and analysers see which status comes out. */
#define FAIL(status, ...) (set_message(__VA_ARGS__), (status))
#define BLAME(status, ...) (set_culprit(__VA_ARGS__), (status))
#define NEED(pointer)                                                                              \
    do {                                                                                           \
        if (!(pointer))                                                                            \
            return FAIL(OPDOCK_ERROR_VALUE, "%s: %s is NULL", __func__, #pointer);                 \
    } while (0)
#define OUT_OF_MEMORY() FAIL((opdock_status)OPDOCK_ERROR_MEMORY, "out of memory")

/* Words `errno` for a file, and returns `status` unless memory ran out. */
opdock_status fail_errno(opdock_status status, const char *path);

/* ---- arena.c: memory that lasts as long as its context ---- */

struct arena {
    struct chunk *chunks;
    size_t left;
};

/* Zeroed. These return NULL, with the message set, when memory runs out. */
void *arena_array(struct arena *arena, size_t count, size_t size);
char *arena_format(struct arena *arena, const char *format, ...) PRINTF(2);
void arena_free(struct arena *arena);

/* Copies a struct that starts with its size into ours, which may be longer or shorter. */
void copy_sized(void *ours, size_t our_size, const void *theirs);

/* ---- words.c ---- */

/* These take what people type: "1e3" and "0x10"; "yes", "True" and "on". */
bool parse_integer(const char *text, int64_t *value);
bool parse_real(const char *text, double *value);
bool parse_truth(const char *text, bool *value);
/* The index in a list that ends in NULL, or -1. */
int word_index(const char *const *words, const char *word);
/* Whether it is made of letters, digits, '_' and '-' alone. */
bool is_name(const char *text);
/* Whether `text` is `name` alone, or `name` and then `separator`. */
bool has_stem(const char *text, const char *name, char separator);
/* Whether `name` is the plugin's own, or that of one of its flags, ops or implementations. */
bool belongs_to(const char *name, const char *plugin);
opdock_type type_named(const char *name);

/* Finds the valid name nearest to a wrong one. `text` is a clause to end a message with. */
struct hint {
    const char *wrong;
    size_t distance;
    char text[160];
};

void hint_offer(struct hint *hint, const char *name);
/* Whether the nearest name is so near that the wrong one is likely a slip of the keys. */
bool hint_is_close(const struct hint *hint);
struct hint hint_among(const char *wrong, const char *const *words);

#endif
