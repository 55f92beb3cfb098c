/* Writes opdock/ops.h.
 *
 * A wrapper takes the op's required arguments, then a struct with its optional ones if it has any,
 * and then its outputs. An option that names a dtype is no argument: an output's is meant.
 * An op that packs also gets a wrapper that describes its output. */
#include "generate.h"

enum form { ARGUMENT, IN_STRUCT, FROM_OUTPUT, RESULT };

static enum form form_of(const opdock_param *param) {
    if (param->role == OPDOCK_OUTPUT)
        return param->traits & OPDOCK_UPDATED       ? ARGUMENT
               : param->traits & OPDOCK_CONDITIONAL ? IN_STRUCT
                                                    : RESULT;
    if (param->choices && type_named(param->choices[0]) != OPDOCK_TYPE_COUNT)
        return FROM_OUTPUT;
    return takes(param, OPDOCK_TAG_ABSENT) ? IN_STRUCT : ARGUMENT;
}

/* A C type, the function that makes a value of it, and how it is left out, if it can be. */
struct c_type {
    const char *name, *to_value, *absent;
};

/* A program that predates a field leaves it zero, which must then mean the default. */
static bool has_hidden_default(const opdock_param *param) {
    return param->since && param->preset.as.u;
}

/* NULL names the type of an enum. */
static struct c_type type_of(const opdock_param *param) {
    const uint32_t tags = param->takes & ~TAKES(ABSENT);
    if (tags == TAKES(TENSOR))
        return (struct c_type){"const opdock_tensor *", "opdock_tensor_value", "NULL"};
    if (tags == TAKES(PACKED))
        return (struct c_type){"const opdock_packed *", "opdock_packed_value", "NULL"};
    if (tags == TAKES(COMM))
        return (struct c_type){"opdock_comm *", "opdock_comm_value", NULL};
    if (takes(param, OPDOCK_TAG_TENSOR) ||
        (takes(param, OPDOCK_TAG_ABSENT) && !param->preset.tag) || has_hidden_default(param))
        return (struct c_type){"opdock_value ", "", "{0, 0, {0}}"};
    if (takes(param, OPDOCK_TAG_FLOAT))
        return (struct c_type){"double ", "opdock_float_value", NULL};
    if (takes(param, OPDOCK_TAG_INT))
        return (struct c_type){"int64_t ", "opdock_int_value", NULL};
    if (takes(param, OPDOCK_TAG_BOOL))
        return (struct c_type){"bool ", "opdock_bool_value", NULL};
    return (struct c_type){NULL, "opdock_enum_value", NULL};
}

static void print_declaration(const opdock_param *param) {
    if (type_of(param).name)
        printf("%s%s", type_of(param).name, param->name);
    else
        printf("opdock_%s %s", choices_of(param)->type, param->name);
}

static void print_choice(const opdock_param *param, int64_t index) {
    printf("OPDOCK_%s", choices_of(param)->prefix);
    print_upper(param->choices[index]);
}

/* Such a parameter is two fields: the bool, and which choice is meant if that is true. */
static bool is_bool_or_choice(const opdock_param *param) {
    return takes(param, OPDOCK_TAG_BOOL) && takes(param, OPDOCK_TAG_ENUM);
}

/* ---- The struct of options ---- */

struct fields {
    const opdock_param *params[4 * OPDOCK_MAX_PARAMS];
    int count;
};

static const char *options_name(const struct op_signature *op) {
    return op->options_as ? op->options_as : op->name;
}

static bool has_word(const char *words, const char *word) {
    const size_t length = strlen(word);
    for (const char *at = words; at && (at = strstr(at, word)); at += length)
        if ((at == words || at[-1] == ' ') && (!at[length] || at[length] == ' '))
            return true;
    return false;
}

static void add_field(struct fields *fields, const opdock_param *param) {
    for (int i = 0; i < fields->count; i++)
        if (strcmp(fields->params[i]->name, param->name) == 0)
            return;
    fields->params[fields->count++] = param;
}

/* Those of all ops that share the struct. None unless `op` is the first of them. */
static struct fields fields_defined_by(const struct op_signature *op) {
    struct fields fields = {0};
    EACH_PARAM (param, op)
        if (has_word(op->first_options, param->name))
            add_field(&fields, param);
    EACH_OP (other) {
        if (strcmp(options_name(other), options_name(op)) != 0)
            continue;
        if (other < op)
            return (struct fields){0};
        EACH_PARAM (param, other)
            if (form_of(param) == IN_STRUCT)
                add_field(&fields, param);
    }
    return fields;
}

static void print_default(const opdock_param *param) {
    const opdock_value preset = param->preset;
    if (type_of(param).absent)
        printf("%s", type_of(param).absent);
    else if (preset.tag == OPDOCK_TAG_BOOL)
        printf("%s", preset.as.i ? "true" : "false");
    else if (preset.tag == OPDOCK_TAG_FLOAT)
        printf("%.17g", preset.as.f);
    else if (preset.tag == OPDOCK_TAG_ENUM)
        print_choice(param, preset.as.i);
    else
        printf("%lld", (long long)preset.as.i);
    if (is_bool_or_choice(param)) {
        printf(", ");
        print_choice(param, 0);
    }
}

static void print_defaults_name(const struct op_signature *op) {
    printf("OPDOCK_");
    print_upper(options_name(op));
    printf("_DEFAULTS");
}

static void write_options(const struct op_signature *op) {
    const struct fields fields = fields_defined_by(op);
    if (!fields.count)
        return;
    printf("\ntypedef struct opdock_%s_options {\n", options_name(op));
    for (int i = 0; i < fields.count; i++) {
        const opdock_param *param = fields.params[i];
        printf("    ");
        print_declaration(param);
        printf("; /* %s */\n", param->help);
        if (is_bool_or_choice(param))
            printf("    opdock_%s %s; /* if %s */\n", choices_of(param)->type,
                   choices_of(param)->type, param->name);
    }
    printf("} opdock_%s_options;\n\n#define ", options_name(op));
    print_defaults_name(op);
    for (int i = 0; i < fields.count; i++) {
        printf(i ? ", " : " {");
        print_default(fields.params[i]);
    }
    printf("}\n");
}

/* ---- The function ---- */

/* Returns the last, or NULL if there is none. */
static const opdock_param *last_of(const struct op_signature *op, enum form form) {
    const opdock_param *last = NULL;
    EACH_PARAM (param, op)
        last = form_of(param) == form ? param : last;
    return last;
}

static void print_arguments(const struct op_signature *op, enum form form) {
    EACH_PARAM (param, op) {
        if (form_of(param) != form)
            continue;
        printf("    ");
        print_declaration(param);
        printf(", /* %s */\n", param->help);
    }
}

/* An option named `dtype` has no default: the op itself goes by its outputs. */
static void print_dtype_of(const opdock_param *param, const char *output) {
    if (!param->preset.tag) {
        printf("opdock_tensor_value(NULL)");
        return;
    }
    printf("opdock_enum_value(");
    for (int64_t i = 0; param->choices[i]; i++) {
        if (i == param->preset.as.i)
            continue;
        printf("%s && opdock_type_of(%s->dtype) == OPDOCK_", output, output);
        print_upper(param->choices[i]);
        printf(" ? ");
        print_choice(param, i);
        printf(" : ");
    }
    print_choice(param, param->preset.as.i);
    printf(")");
}

static void print_value(const struct op_signature *op, const opdock_param *param) {
    const char *owner = form_of(param) == IN_STRUCT ? "given->" : "";
    if (form_of(param) == FROM_OUTPUT)
        print_dtype_of(param, last_of(op, RESULT)->name);
    else if (is_bool_or_choice(param))
        printf("given->%s ? opdock_enum_value(given->%s) : opdock_bool_value(false)", param->name,
               choices_of(param)->type);
    else if (*type_of(param).to_value)
        printf("%s(%s%s)", type_of(param).to_value, owner, param->name);
    else
        printf("%s%s", owner, param->name);
}

enum wrapper { OWN, SHARED /* takes the op as an argument */, QUERY /* for a packed output */ };

static void write_function(const struct op_signature *op, enum wrapper wrapper) {
    const bool shared = wrapper == SHARED;
    const bool has_options = last_of(op, IN_STRUCT);
    printf("\n/* %s */\nstatic inline opdock_status opdock_%s%s(\n"
           "    const opdock_ops *ops, opdock_device *device,\n",
           shared             ? "any of the ops below that have these arguments"
           : wrapper == QUERY ? "describes the output of the wrapper above, in the plan's `packed`"
                              : op->help,
           shared ? op->shared_as : op->name, wrapper == QUERY ? "_query" : "");
    if (shared)
        printf("    const opdock_op *op, /* such as ops->%s */\n", op->name);
    print_arguments(op, ARGUMENT);
    if (has_options)
        printf("    const opdock_%s_options *how, /* NULL for the defaults */\n", options_name(op));
    if (wrapper != QUERY)
        print_arguments(op, RESULT);
    printf("    const opdock_options *options%s) {\n",
           wrapper == QUERY ? ", opdock_plan *plan" : "");
    if (has_options) {
        printf("    const opdock_%s_options defaults = ", options_name(op));
        print_defaults_name(op);
        printf(";\n    const opdock_%s_options *given = how ? how : &defaults;\n",
               options_name(op));
    }
    printf("    const opdock_value args[] = {\n");
    int count = 0;
    EACH_PARAM (param, op) {
        printf("        ");
        if (wrapper == QUERY && form_of(param) == RESULT)
            printf("opdock_packed_value(NULL)");
        else
            print_value(op, param);
        printf(",\n");
        count++;
    }
    printf("    };\n    return ops->api->%s(device, %s%s, args, %d, options%s);\n}\n",
           wrapper == QUERY ? "query" : "call", shared ? "op" : "ops->", shared ? "" : op->name,
           count, wrapper == QUERY ? ", plan" : "");
}

static void write_handles(void) {
    printf("\n/* The handles of one context. The library never sees this struct. */\n"
           "typedef struct opdock_ops {\n    const opdock_api *api;\n");
    EACH_OP (op)
        printf("    const opdock_op *%s;\n", op->name);
    printf("} opdock_ops;\n\n"
           "static inline opdock_status opdock_ops_find(const opdock_api *api, opdock_context "
           "*context,\n"
           "                                            opdock_ops *ops) {\n"
           "    opdock_status status = OPDOCK_OK;\n    ops->api = api;\n");
    EACH_OP (op)
        printf("    if (status == OPDOCK_OK)\n        status = api->op_find(context, \"%s\", "
               "&ops->%s);\n",
               op->name, op->name);
    printf("    return status;\n}\n");
}

void write_wrappers(void) {
    printf("/* Typed wrappers around opdock_call for the built-in ops, generated from their "
           "signatures.\n"
           " * An opdock_value may be a tensor, a packed weight, a number or absent. Results "
           "get the\n"
           " * dtypes of the output tensors. */\n"
           "#ifndef OPDOCK_OPS_H\n#define OPDOCK_OPS_H\n\n"
           "#include <opdock/opdock.h>\n#include <opdock/positions.h>\n");
    write_handles();
    EACH_OP (op) {
        write_options(op);
        if (op->shared_as && is_first_to_share(op))
            write_function(op, SHARED);
        write_function(op, OWN);
        if (last_of(op, RESULT) && takes(last_of(op, RESULT), OPDOCK_TAG_PACKED))
            write_function(op, QUERY);
    }
    printf("\n#endif\n");
}
