/* The growable string, and its JSON and XML writers. */
#include <opdock/sdk/text.h>

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool reserve(opdock_text *text, size_t more) {
    if (text->failed)
        return false;
    if (more < text->capacity - text->length)
        return true;
    size_t capacity = 2 * (text->length + more) + 256;
    char *bytes = realloc(text->bytes, capacity);
    if (!bytes) {
        text->failed = true;
        return false;
    }
    text->bytes = bytes;
    text->capacity = capacity;
    return true;
}

void opdock_text_add(opdock_text *text, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    text->failed |= length < 0;
    if (!reserve(text, (size_t)length))
        return;
    va_start(args, format);
    vsnprintf(text->bytes + text->length, (size_t)length + 1, format, args);
    va_end(args);
    text->length += (size_t)length;
}

char *opdock_text_take(opdock_text *text) {
    opdock_text_add(text, "%s", "");
    char *bytes = text->bytes;
    if (text->failed) {
        free(bytes);
        bytes = NULL;
    }
    *text = (opdock_text){0};
    return bytes;
}

/* Returns the length of the UTF-8 sequence at `at`, or 0 if it is malformed. */
static int decode(const unsigned char *at, uint32_t *point) {
    static const uint32_t min_point[] = {0, 0, 0x80, 0x800, 0x10000};
    int length = __builtin_clz(~((uint32_t)*at << 24));
    *point = *at & (0x7fU >> length);
    if (length == 0)
        return 1;
    if (length == 1 || length > 4)
        return 0;
    for (int i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        *point = *point << 6 | (at[i] & 0x3fU);
    }
    bool surrogate = *point >= 0xd800 && *point <= 0xdfff;
    return *point < min_point[length] || *point > 0x10ffff || surrogate ? 0 : length;
}

/* Escapes more than JSON demands, so that a YAML parser reads the result too. */
static void quote(opdock_text *text, const char *value) {
    opdock_text_add(text, "\"");
    for (const char *at = value; *at;) {
        uint32_t point = 0;
        int length = decode((const unsigned char *)at, &point);
        if (!length)
            opdock_text_add(text, "\\ufffd");
        else if (point == '"' || point == '\\')
            opdock_text_add(text, "\\%c", *at);
        else if (point < ' ' || (point >= 0x7f && length < 4))
            opdock_text_add(text, "\\u%04" PRIx32, point);
        else
            opdock_text_add(text, "%.*s", length, at);
        at += length ? length : 1;
    }
    opdock_text_add(text, "\"");
}

static void begin_member(opdock_text *text, const char *key) {
    if (text->length && !strchr("{[", text->bytes[text->length - 1]))
        opdock_text_add(text, ", ");
    if (key) {
        quote(text, key);
        opdock_text_add(text, ": ");
    }
}

void opdock_json_open(opdock_text *text, const char *key, char bracket) {
    begin_member(text, key);
    opdock_text_add(text, "%c", bracket);
}

void opdock_json_close(opdock_text *text, char bracket) {
    opdock_text_add(text, "%c", bracket);
}

void opdock_json_string(opdock_text *text, const char *key, const char *value) {
    begin_member(text, key);
    if (value)
        quote(text, value);
    else
        opdock_text_add(text, "null");
}

void opdock_json_int(opdock_text *text, const char *key, int64_t value) {
    begin_member(text, key);
    opdock_text_add(text, "%" PRId64, value);
}

void opdock_json_bool(opdock_text *text, const char *key, bool value) {
    begin_member(text, key);
    opdock_text_add(text, "%s", value ? "true" : "false");
}

void opdock_json_number(opdock_text *text, const char *key, double value) {
    char digits[32] = "null";
    if (isfinite(value))
        snprintf(digits, sizeof digits, "%.9g", value);
    char *comma = strchr(digits, ','); /* the decimal mark of the host's locale */
    if (comma)
        *comma = '.';
    begin_member(text, key);
    opdock_text_add(text, "%s", digits);
}

void opdock_xml_text(opdock_text *text, const char *value) {
    for (const char *at = value; *at;) {
        uint32_t point = 0;
        const int length = decode((const unsigned char *)at, &point);
        const bool control = point < ' ' && !strchr("\t\n\r", *at);
        if (!length || control || point == 0xfffe || point == 0xffff)
            point = 0xfffd;
        if (point > '~' || strchr("<>&", (int)point))
            opdock_text_add(text, "&#%" PRIu32 ";", point);
        else
            opdock_text_add(text, "%c", *at);
        at += length ? length : 1;
    }
}

opdock_spelling opdock_spell(opdock_type type, int32_t ndim, const int64_t *shape) {
    enum { ROOM_FOR_AN_AXIS = 28 };
    opdock_spelling out;
    size_t at = (size_t)snprintf(out.text, sizeof out.text, "%s[", opdock_type_name(type));
    int32_t axis = 0;
    for (; axis < ndim && at + ROOM_FOR_AN_AXIS < sizeof out.text; axis++)
        at += (size_t)snprintf(out.text + at, sizeof out.text - at, "%s%" PRId64, axis ? "," : "",
                               shape[axis]);
    snprintf(out.text + at, sizeof out.text - at, "%s]", axis < ndim ? ",..." : "");
    return out;
}
