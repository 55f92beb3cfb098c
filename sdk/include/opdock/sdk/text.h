/* A growable string, and functions that write JSON or XML into it. */
#ifndef OPDOCK_SDK_TEXT_H
#define OPDOCK_SDK_TEXT_H

#include <opdock/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Starts as all zeros. Once memory runs out, writes do nothing and opdock_text_take gives NULL. */
typedef struct opdock_text {
    char *bytes;
    size_t length, capacity;
    bool failed;
} opdock_text;

void opdock_text_add(opdock_text *text, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Hands over the string, to be freed with free(), and leaves `text` empty. */
char *opdock_text_take(opdock_text *text);

/* Each writes one member, or with a NULL key one element of an array, and adds commas as needed. */
void opdock_json_open(opdock_text *text, const char *key, char bracket);
void opdock_json_close(opdock_text *text, char bracket);
/* NULL is written as null. Bytes that are not UTF-8 become U+FFFD. */
void opdock_json_string(opdock_text *text, const char *key, const char *value);
void opdock_json_int(opdock_text *text, const char *key, int64_t value);
void opdock_json_bool(opdock_text *text, const char *key, bool value);
/* A value that is not finite is written as null. */
void opdock_json_number(opdock_text *text, const char *key, double value);

/* Escapes `value` as an element's content. What is not UTF-8, or not allowed in XML, becomes
 * U+FFFD. */
void opdock_xml_text(opdock_text *text, const char *value);

/* A dtype and shape as text, such as "f32[2,3]", for messages. It is returned by value, so
 * `opdock_spell(...).text` needs no buffer. */
typedef struct opdock_spelling {
    char text[160];
} opdock_spelling;

opdock_spelling opdock_spell(opdock_type type, int32_t ndim, const int64_t *shape);

#ifdef __cplusplus
}
#endif
#endif
