#include "library.h"

#include <opdock/sdk/library.h>

#include <pthread.h>
#include <stdio.h>

/* NVIDIA lists faults in the attention of 9.10.0 and 9.10.1, and earlier ones lack shapes. */
enum { OLDEST_VERSION = 91002 };

struct cudnn cudnn;
static char reason[256];

#define SYMBOL(name) {"cudnn" #name, &cudnn.name},

static void load(void) {
    static const opdock_symbol symbols[] = {CUDNN_FUNCTIONS(SYMBOL)};
    if (opdock_library_load(CUDNN_SONAME, symbols, sizeof symbols / sizeof *symbols, reason,
                            sizeof reason) &&
        cudnn.GetVersion() < OLDEST_VERSION)
        snprintf(reason, sizeof reason, "it needs cuDNN 9.10.2 or later");
}

const char *cudnn_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return *reason ? reason : NULL;
}
