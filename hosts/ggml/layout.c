/* ggml's structs change without a new version, so this measures those of the running one. */
#include "backend.h"

#include <stdio.h>

enum { SLACK = 1024 }; /* zeros after a struct, in case ggml takes it for a larger one */

/* Each accessor must find the pointer that follows a table of functions. */
static bool tables_match(void) {
    static struct {
        struct ggml_backend_reg reg;
        struct ggml_backend_device device;
        struct ggml_backend_buffer_type buffer_type;
        struct ggml_backend_buffer buffer;
        struct ggml_backend backend;
        char slack[SLACK];
    } probe;
    probe.device.reg = &probe.reg;
    probe.buffer_type.device = probe.backend.device = &probe.device;
    probe.buffer.buft = &probe.buffer_type;
    return ggml_backend_dev_backend_reg(&probe.device) == &probe.reg &&
           ggml_backend_buft_get_device(&probe.buffer_type) == &probe.device &&
           ggml_backend_buffer_get_type(&probe.buffer) == &probe.buffer_type &&
           ggml_backend_get_device(&probe.backend) == &probe.device;
}

static bool tensors_match(void) {
    static struct {
        ggml_tensor tensor;
        char slack[SLACK];
    } probe;
    return ggml_get_name(&probe.tensor) == probe.tensor.name;
}

/* In ascending order, so that a shorter list of names differs before it ends. */
static bool ops_match(void) {
#define NAMED(op) (strcmp(ggml_op_name(GGML_OP_##op), #op) == 0)
    return NAMED(DIV) && NAMED(SUM_ROWS) && NAMED(NORM) && NAMED(MUL_MAT) && NAMED(SET_ROWS) &&
           NAMED(CLAMP) && NAMED(ARGSORT) && NAMED(FLASH_ATTN_EXT) && NAMED(UNARY) && NAMED(GLU);
#undef NAMED
}

const char *layout_mismatch(void) {
    static char why[256];
    const char *version = ggml_version();
    const size_t length = strspn(version, "0123456789.");
    if (length == strlen(BUILT_FOR_GGML) && strncmp(version, BUILT_FOR_GGML, length) == 0 &&
        tables_match() && tensors_match() && ops_match())
        return NULL;
    snprintf(why, sizeof why,
             "the program's ggml %.32s has another layout than the ggml %s that the backend was "
             "built for; build it against the program's own sources",
             version, BUILT_FOR_GGML);
    return why;
}
