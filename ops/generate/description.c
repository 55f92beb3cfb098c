/* Writes ops.json, from which the Python package, its stubs and the manual take the signatures. */
#include "generate.h"

static void print_text(const char *text) {
    putchar('"');
    for (; *text; text++)
        printf(*text == '"' || *text == '\\' || (unsigned char)*text < ' ' ? "\\u%04x" : "%c",
               *text);
    putchar('"');
}

static void print_tags(const opdock_param *param) {
    static const char *const names[] = {
        [OPDOCK_TAG_ABSENT] = "absent", [OPDOCK_TAG_TENSOR] = "tensor", [OPDOCK_TAG_BOOL] = "bool",
        [OPDOCK_TAG_INT] = "int",       [OPDOCK_TAG_FLOAT] = "float",   [OPDOCK_TAG_ENUM] = "enum",
        [OPDOCK_TAG_COMM] = "comm",     [OPDOCK_TAG_PACKED] = "packed"};
    const char *separator = "";
    for (opdock_tag tag = 0; tag < sizeof names / sizeof *names; tag++) {
        if (names[tag] && takes(param, tag)) {
            printf("%s\"%s\"", separator, names[tag]);
            separator = ", ";
        }
    }
}

static void print_default(const opdock_param *param) {
    const opdock_value preset = param->preset;
    if (preset.tag == OPDOCK_TAG_ENUM)
        print_text(param->choices[preset.as.i]);
    else if (preset.tag == OPDOCK_TAG_FLOAT)
        printf("%.16e", preset.as.f);
    else if (preset.tag == OPDOCK_TAG_INT)
        printf("%lld", (long long)preset.as.i);
    else
        printf("%s", preset.tag != OPDOCK_TAG_BOOL ? "null" : preset.as.i ? "true" : "false");
}

static void print_param(const opdock_param *param) {
    printf("    {\"name\": \"%s\", \"output\": %s, \"help\": ", param->name,
           param->role == OPDOCK_OUTPUT ? "true" : "false");
    print_text(param->help);
    printf(", \"takes\": [");
    print_tags(param);
    printf("], \"default\": ");
    print_default(param);
    printf(", \"traits\": %llu", (unsigned long long)param->traits);
    printf(", \"choice_name\": \"%s\", \"choices\": [",
           choices_of(param) ? choices_of(param)->type : "");
    for (int i = 0; param->choices && param->choices[i]; i++)
        if (*param->choices[i])
            printf("%s\"%s\"", i ? ", " : "", param->choices[i]);
    printf("]}");
}

void write_description(void) {
    EACH_OP (op) {
        printf("%s\n  {\"name\": \"%s\", \"help\": ", op == all_ops ? "[" : ",", op->name);
        print_text(op->help);
        printf(", \"params\": [");
        EACH_PARAM (param, op) {
            printf(param == op->params[0] ? "\n" : ",\n");
            print_param(param);
        }
        printf("]}");
    }
    printf("\n]\n");
}
