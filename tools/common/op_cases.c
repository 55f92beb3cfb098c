/* Expands an op's case list:
 *
 *   # a comment
 *   T = f16 f32          a variable, named by one capital
 *   [check]              a section: check or bench
 *   $T[64] $T[64]        a case without its op's name, once for each value of each variable
 *   [bench cpu]          for one kind of device, in place of the section for all kinds
 *   [bench: a b]         for some of the ops that share the list */
#include "common/common.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define SPACES " \t\r"

struct expansion {
    const opdock_op_info *op;
    const char *values[26];
    struct string_list *cases;
};

static bool has_word(const char *line, const char *word) {
    size_t length = strlen(word);
    for (const char *at = line; *(at += strspn(at, SPACES ",]")); at += strcspn(at, SPACES ",]"))
        if (strcspn(at, SPACES ",]") == length && strncmp(at, word, length) == 0)
            return true;
    return false;
}

/* Returns false if the line uses a variable that is undefined or refers to another. */
static bool expand_variables(const struct expansion *expansion, const char *line) {
    opdock_text text = {0};
    const char *sign = strchr(line, '$');
    if (!sign) {
        opdock_text_add(&text, "%s %s", expansion->op->name, line);
        char *whole = must(opdock_text_take(&text));
        string_list_add(expansion->cases, whole);
        free(whole);
        return true;
    }
    const char *value = isupper((unsigned char)sign[1]) ? expansion->values[sign[1] - 'A'] : NULL;
    bool valid = value && !strchr(value, '$');
    for (; valid && *(value += strspn(value, SPACES)); value += strcspn(value, SPACES)) {
        for (const char *at = line; *at; at++) {
            bool replaced = at[0] == '$' && at[1] == sign[1];
            opdock_text_add(&text, "%.*s", replaced ? (int)strcspn(value, SPACES) : 1,
                            replaced ? value : at);
            at += replaced;
        }
        char *substituted = must(opdock_text_take(&text));
        valid = expand_variables(expansion, substituted);
        free(substituted);
    }
    return valid;
}

/* An empty `kind` matches the sections that name no kind of device. */
static bool section_matches(char *heading, const char *purpose, const char *kind, const char *op) {
    char *ops = strchr(heading, ':');
    if (ops)
        *ops++ = '\0';
    const char *after = heading + strcspn(heading, SPACES "]");
    bool names_kind = after[strspn(after, SPACES "]")] != '\0';
    return has_word(heading, purpose) && (*kind ? has_word(after, kind) : !names_kind) &&
           (!ops || has_word(ops, op));
}

static enum exit_status expand_sections(const opdock_op_info *op, const char *purpose,
                                        const char *kind, struct string_list *cases) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    struct expansion expansion = {.op = op, .cases = cases};
    enum exit_status status = EXIT_DONE;
    char *copy = must(strdup(op->cases));
    char *rest = copy + (strncmp(copy, byte_order_mark, 3) == 0 ? 3 : 0);
    bool wanted = false;
    for (int number = 1; rest && status == EXIT_DONE; number++) {
        char *line = strsep(&rest, "\n");
        line += strspn(line, SPACES);
        size_t length = strcspn(line, "#");
        while (length && strchr(SPACES, line[length - 1]))
            length--;
        line[length] = '\0';
        if (*line == '[')
            wanted = section_matches(line + 1, purpose, kind, op->name);
        else if (isupper((unsigned char)*line) && line[1 + strspn(line + 1, SPACES)] == '=')
            expansion.values[*line - 'A'] = strchr(line, '=') + 1;
        else if (*line && wanted && !expand_variables(&expansion, line))
            status =
                print_error(EXIT_FAILED, "line %d of the cases of %s has an unknown variable: %s",
                            number, op->name, line);
    }
    free(copy);
    return status;
}

enum exit_status op_cases_expand(const opdock_op_info *op, const char *purpose, const char *kind,
                                 struct string_list *cases) {
    size_t before = cases->count;
    enum exit_status status = expand_sections(op, purpose, kind, cases);
    if (status != EXIT_DONE || cases->count > before)
        return status;
    return expand_sections(op, purpose, "", cases);
}
