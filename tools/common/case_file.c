/* Reads the file of --cases, which has one case on each line:
 *
 *   cuda 64: copy f32[8,8]@1,0     as `record` writes it: 64 calls on a cuda device
 *   copy f32[8,8]                  for any kind, called once    # and a comment */
#include "common/common.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#define SPACES " \t\r\n"

enum { MAX_LINE_BYTES = 1 << 16 };

struct seen_case {
    const char *case_text;
    size_t index;
};

struct reader {
    const struct session *session;
    const char *kind;
    struct string_list *cases;
    uint64_t *calls;
    void *seen; /* a tsearch tree of struct seen_case */
};

static int compare_text(const void *a, const void *b) {
    return strcmp(((const struct seen_case *)a)->case_text,
                  ((const struct seen_case *)b)->case_text);
}

static enum exit_status add_case(struct reader *reader, const char *case_text, uint64_t calls,
                                 size_t line) {
    struct seen_case **found =
        tfind(&(struct seen_case){case_text, 0}, &reader->seen, compare_text);
    if (found) {
        uint64_t *sum = &reader->calls[(*found)->index];
        *sum = *sum + calls < calls ? UINT64_MAX : *sum + calls;
        return EXIT_DONE;
    }
    opdock_case *parsed = NULL;
    if (opdock_case_parse(reader->session->context, case_text, &parsed) != OPDOCK_OK)
        return print_error(EXIT_USAGE, "%s:%zu: %s", reader->session->cases, line,
                           opdock_last_error());
    opdock_case_free(parsed);
    const size_t index = reader->cases->count;
    if (!(index & (index - 1)))
        reader->calls = must(realloc(reader->calls, (2 * index + 1) * sizeof *reader->calls));
    reader->calls[index] = calls;
    string_list_add(reader->cases, case_text);
    struct seen_case *entry = must(malloc(sizeof *entry));
    *entry = (struct seen_case){reader->cases->items[index], index};
    must(tsearch(entry, &reader->seen, compare_text));
    return EXIT_DONE;
}

static enum exit_status read_line(struct reader *reader, char *text, size_t line) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    text += strncmp(text, byte_order_mark, 3) == 0 ? 3 : 0;
    for (char *at = text; (at = strstr(at, "\xc2\xa0"));) /* a no-break space */
        at[0] = at[1] = ' ';
    size_t length = strcspn(text, "#");
    while (length && strchr(SPACES, text[length - 1]))
        length--;
    text[length] = '\0';
    text += strspn(text, SPACES);
    const size_t first = strcspn(text, SPACES);
    char *end = NULL;
    const uint64_t calls = strtoull(text + first, &end, 10);
    if (end == text + first || *end != ':')
        return *text ? add_case(reader, text, 1, line) : EXIT_DONE;
    if (strlen(reader->kind) != first || strncmp(text, reader->kind, first) != 0)
        return EXIT_DONE;
    return add_case(reader, end + 1 + strspn(end + 1, SPACES), calls, line);
}

static enum exit_status read_lines(struct reader *reader, FILE *file) {
    const char *path = reader->session->cases;
    char *text = must(malloc(MAX_LINE_BYTES + 1));
    enum exit_status status = EXIT_DONE;
    for (size_t line = 1; status == EXIT_DONE && !feof(file); line++) {
        size_t length = 0;
        int byte = 0;
        while (length < MAX_LINE_BYTES && (byte = getc(file)) > 0 && byte != '\n' && byte != '\r')
            text[length++] = (char)byte;
        text[length] = '\0';
        if (byte == '\r' && (byte = getc(file)) != '\n')
            byte = ungetc(byte, file) | 1;
        if (ferror(file))
            status = print_error(EXIT_FAILED, "%s: %s", path, strerror(errno));
        else if (!byte)
            status =
                print_error(EXIT_USAGE, "%s:%zu: this is no text; save it as UTF-8", path, line);
        else if (length == MAX_LINE_BYTES)
            status =
                print_error(EXIT_USAGE, "%s:%zu: longer than %d bytes", path, line, MAX_LINE_BYTES);
        else
            status = read_line(reader, text, line);
    }
    free(text);
    return status;
}

enum exit_status case_file_read(const struct session *session, const char *kind,
                                struct string_list *cases, uint64_t **calls) {
    if (session->operands.count || session->classes)
        return print_error(EXIT_USAGE, "--cases takes the place of ops, cases and --classes");
    FILE *file = fopen(session->cases, "re");
    if (!file)
        return print_error(EXIT_USAGE, "%s: %s", session->cases, strerror(errno));
    struct reader reader = {.session = session, .kind = kind, .cases = cases};
    const enum exit_status status = read_lines(&reader, file);
    fclose(file);
    tdestroy(reader.seen, free);
    if (calls)
        *calls = reader.calls;
    else
        free(reader.calls);
    return status;
}
