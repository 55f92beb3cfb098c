/* Declares the subcommands that describe the library and run no op. */
#ifndef OPDOCK_TOOLS_INSPECT_H
#define OPDOCK_TOOLS_INSPECT_H

#include "common/common.h"

enum exit_status list_main(struct session *session);
enum exit_status explain_main(struct session *session);

#endif
