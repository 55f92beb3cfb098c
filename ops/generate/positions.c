/* Writes opdock/positions.h. */
#include "generate.h"

static void write_enum(const struct op_signature *op) {
    printf("\n/* %s */\nenum {\n", op->shared_as ? op->shared_as : op->name);
    EACH_PARAM (param, op) {
        printf("    OPDOCK_");
        print_upper(op->shared_as ? op->shared_as : op->name);
        putchar('_');
        print_upper(param->name);
        printf(", /* %s */\n", param->help);
    }
    printf("};\n");
}

static void write_choices(const struct choices *choices) {
    printf("\ntypedef enum opdock_%s {\n", choices->type);
    for (const char *const *name = choices->names; *name; name++) {
        printf("    OPDOCK_%s", choices->prefix);
        print_upper(*name);
        printf(",\n");
    }
    printf("} opdock_%s;\n", choices->type);
}

void write_positions(void) {
    printf("/* The position of each argument of the built-in ops, as OPDOCK_<OP>_<PARAMETER>, and "
           "the\n"
           " * values of their enums. It is generated from the ops' signatures. */\n"
           "#ifndef OPDOCK_POSITIONS_H\n#define OPDOCK_POSITIONS_H\n");
    EACH_OP (op)
        if (is_first_to_share(op))
            write_enum(op);
    for (const struct choices *choices = all_choices; choices->type; choices++)
        write_choices(choices);
    printf("\n#endif\n");
}
