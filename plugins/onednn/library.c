#include "library.h"

#include <opdock/sdk/library.h>

#include <pthread.h>

struct dnnl dnnl;
static char reason[256];

#define SYMBOL(name) {"dnnl_" #name, &dnnl.name},

static void load(void) {
    static const opdock_symbol symbols[] = {{"omp_get_max_threads", &dnnl.get_max_threads},
                                            {"omp_set_num_threads", &dnnl.set_num_threads},
                                            DNNL_FUNCTIONS(SYMBOL)};
    opdock_library_load(DNNL_SONAME, symbols, sizeof symbols / sizeof *symbols, reason,
                        sizeof reason);
}

const char *dnnl_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return *reason ? reason : NULL;
}
