/* Declares the subcommand that runs an op on files. */
#ifndef OPDOCK_TOOLS_RUN_H
#define OPDOCK_TOOLS_RUN_H

#include "common/common.h"

enum exit_status run_main(struct session *session);

#endif
