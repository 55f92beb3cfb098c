/* How a family of built-in ops declares its signatures: each op's name, help and parameters.
 *
 * A family's signature.c is compiled twice. In the library it gives the tables that the op's
 * definition points to. In ops/generate it gives all that follows from them: the positions and the
 * wrappers in the installed headers, and what the Python package knows of the op. So it includes
 * nothing but this file. */
#ifndef OPDOCK_OPS_SIGNATURE_H
#define OPDOCK_OPS_SIGNATURE_H

#include <opdock/types.h>

#define TAKES(tag) OPDOCK_TAKES(OPDOCK_TAG_##tag)

/* A parameter. What follows its help sets further fields, `takes` first. */
#define PARAM(param_role, param_name, text, ...)                                                   \
    (&(const opdock_param){.size = sizeof(opdock_param),                                           \
                           .role = (param_role),                                                   \
                           .name = #param_name,                                                    \
                           .help = (text),                                                         \
                           .takes = __VA_ARGS__})
#define INPUT(name, text) PARAM(OPDOCK_INPUT, name, text, TAKES(TENSOR))
#define OPTIONAL_INPUT(name, text) PARAM(OPDOCK_INPUT, name, text, TAKES(TENSOR) | TAKES(ABSENT))
#define INPUT_OR_NUMBER(name, text)                                                                \
    PARAM(OPDOCK_INPUT, name, text, TAKES(TENSOR) | OPDOCK_TAKES_NUMBER)
#define OUTPUT(name, text) PARAM(OPDOCK_OUTPUT, name, text, TAKES(TENSOR))
/* `inputs` has a bit for the position of each input that the output may be. */
#define OUTPUT_IN_PLACE(name, text, inputs)                                                        \
    PARAM(OPDOCK_OUTPUT, name, text, TAKES(TENSOR), .in_place = (inputs))
#define REQUIRED(name, tag, text) PARAM(OPDOCK_OPTION, name, text, TAKES(tag))
/* An INT or a BOOL, with its default. */
#define OPTION(name, tag, value, text)                                                             \
    PARAM(OPDOCK_OPTION, name, text, TAKES(tag) | TAKES(ABSENT),                                   \
          .preset = {OPDOCK_TAG_##tag, 0, {value}})
#define REAL_OPTION(name, value, text)                                                             \
    PARAM(OPDOCK_OPTION, name, text, TAKES(FLOAT) | TAKES(ABSENT),                                 \
          .preset = {.tag = OPDOCK_TAG_FLOAT, .as.f = (value)})
/* One of the CHOICES so named, by default the first. */
#define CHOICE(name, names, text)                                                                  \
    PARAM(OPDOCK_OPTION, name, text, TAKES(ENUM) | TAKES(ABSENT),                                  \
          .preset = {.tag = OPDOCK_TAG_ENUM}, .choices = (names))

/* The choices of an option that names a dtype, numbered as opdock_type is. */
#define DTYPE_CHOICES ((const char *const[]){OPDOCK_TYPE_NAMES, "", "f8e4m3", "f8e5m2", NULL})

struct op_signature {
    const char *name, *help;
    const opdock_param *const *params;
    /* The rest is optional, and shapes the C wrapper. */
    const char *shared_as;     /* the name of positions and a wrapper that ops share */
    const char *options_as;    /* the name of a struct of options that ops share */
    const char *first_options; /* those that this struct starts with, apart by spaces */
};

struct choices {
    const char *type, *prefix;
    const char *const *names;
};

#ifdef OPDOCK_GENERATING
void declare_op(struct op_signature signature);
void declare_choices(struct choices choices);
#define DECLARE(name, call)                                                                        \
    __attribute__((constructor)) static void declare_##name(void) {                                \
        call;                                                                                      \
    }                                                                                              \
    _Static_assert(1, "takes the semicolon")
#else
#define DECLARE(name, call) _Static_assert(1, "takes the semicolon")
#endif

/* The names of an enum's values, which other families may declare `extern`. C gets `opdock_TYPE`,
 * with OPDOCK_<PREFIX><NAME> for each. */
#define CHOICES(type, prefix, ...)                                                                 \
    const char *const type##s[] = {__VA_ARGS__, NULL};                                             \
    DECLARE(type, declare_choices((struct choices){#type, prefix, type##s}))

/* An op. Its parameters follow its help, in braces; `wrapper` sets the optional fields of
 * op_signature. */
#define OP_WITH(op, wrapper, text, ...)                                                            \
    const char op##_help[] = text;                                                                 \
    const opdock_param *const op##_params[OPDOCK_MAX_PARAMS + 1] = __VA_ARGS__;                    \
    DECLARE(op, declare_op((struct op_signature){#op, op##_help, op##_params, wrapper}))
#define OP(op, text, ...) OP_WITH(op, .shared_as = NULL, text, __VA_ARGS__)

#endif
