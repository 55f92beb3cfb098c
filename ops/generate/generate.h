/* The program that CMake builds for the build machine, from these files and every signature.c, and
 * runs when it configures. Each writer prints one file to standard output. */
#ifndef OPDOCK_OPS_GENERATE_H
#define OPDOCK_OPS_GENERATE_H

#include "common/signature.h"

#include <stdio.h>
#include <string.h>

/* In the order of the families, and ending in one with no name. */
extern struct op_signature all_ops[];
extern struct choices all_choices[];

#define EACH_OP(op) for (const struct op_signature *op = all_ops; op->name; op++)
#define EACH_PARAM(param, op)                                                                      \
    for (const opdock_param *const *param##_at = (op)->params, *param; (param = *param##_at);      \
         param##_at++)

static inline bool takes(const opdock_param *param, opdock_tag tag) {
    return param->takes & OPDOCK_TAKES(tag);
}

/* main.c */
void print_upper(const char *text);
/* The CHOICES that the parameter has, or NULL. */
const struct choices *choices_of(const opdock_param *param);
/* The type so named, or OPDOCK_TYPE_COUNT. */
opdock_type type_named(const char *name);
/* Whether the op is the first whose `shared_as` has its value, or has none. */
bool is_first_to_share(const struct op_signature *op);

void write_positions(void);   /* opdock/positions.h */
void write_wrappers(void);    /* opdock/ops.h */
void write_description(void); /* ops.json */

#endif
