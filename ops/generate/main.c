/* generate FILE: prints what the built-in ops' signatures give for the file so named. */
#include "generate.h"

#include <assert.h>
#include <ctype.h>

enum { CAPACITY = 256 };
struct op_signature all_ops[CAPACITY];
struct choices all_choices[CAPACITY];

void declare_op(struct op_signature signature) {
    static int count;
    assert(count + 1 < CAPACITY);
    all_ops[count++] = signature;
}

void declare_choices(struct choices choices) {
    static int count;
    assert(count + 1 < CAPACITY);
    all_choices[count++] = choices;
}

void print_upper(const char *text) {
    for (; *text; text++)
        putchar(toupper((unsigned char)*text));
}

const struct choices *choices_of(const opdock_param *param) {
    for (const struct choices *choices = all_choices; choices->type; choices++)
        if (choices->names == param->choices)
            return choices;
    return NULL;
}

opdock_type type_named(const char *name) {
    opdock_type type = OPDOCK_BOOL;
    while (type < OPDOCK_TYPE_COUNT && strcmp(name, opdock_type_name(type)) != 0)
        type++;
    return type;
}

bool is_first_to_share(const struct op_signature *op) {
    for (const struct op_signature *other = all_ops; op->shared_as && other < op; other++)
        if (other->shared_as && strcmp(other->shared_as, op->shared_as) == 0)
            return false;
    return true;
}

static void write_names(void) {
    printf("#define EACH_BUILTIN_OP(X)");
    EACH_OP (op)
        printf(" X(%s)", op->name);
    printf("\n");
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*write)(void);
    } files[] = {{"positions.h", write_positions},
                 {"ops.h", write_wrappers},
                 {"op_names.h", write_names},
                 {"ops.json", write_description}};
    for (size_t i = 0; argc == 2 && i < sizeof files / sizeof *files; i++) {
        if (strcmp(argv[1], files[i].name) == 0) {
            files[i].write();
            return fflush(stdout) != 0;
        }
    }
    return 2;
}
