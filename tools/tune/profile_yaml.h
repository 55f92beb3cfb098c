/* Writes the pieces of a profile as YAML. A part is one entry of the profile's "devices". */
#ifndef OPDOCK_TOOLS_PROFILE_YAML_H
#define OPDOCK_TOOLS_PROFILE_YAML_H

#include "tune/tune.h"

/* A route to write. `barred` includes the bars of the routes that it replaces. */
struct route {
    struct json json;
    struct barred_impls barred;
    char *class_name;
};

typedef void value_writer(opdock_text *yaml, const char *text);

void yaml_add_quoted(opdock_text *yaml, const char *text);
/* Writes a member of a one-line map, after `opening` if `*begun` is false. Sets `*begun`. */
void yaml_add_pair(opdock_text *yaml, const char *opening, bool *begun, const char *key,
                   const char *value, value_writer *add_value);
/* Writes the route, and frees its `barred` and `class_name`. */
void yaml_add_route(opdock_text *yaml, struct route *route);
/* Starts a part. */
void yaml_add_heading(opdock_text *yaml, const char *kind, const char *model);
/* Writes an existing part unchanged. */
void yaml_add_part(opdock_text *yaml, struct json part);

#endif
