/* The functions of oneDNN that the plugin uses. It is built for one major version, 2 or 3. */
#ifndef OPDOCK_ONEDNN_LIBRARY_H
#define OPDOCK_ONEDNN_LIBRARY_H

#include <oneapi/dnnl/dnnl.h>

#if DNNL_VERSION_MAJOR == 2
#define DNNL_SONAME "libdnnl.so.2"
#define DNNL_VERSION_FUNCTIONS(X)                                                                  \
    X(memory_desc_init_by_strides) X(matmul_desc_init) X(primitive_desc_create)
#else
#define DNNL_SONAME "libdnnl.so.3"
#define DNNL_VERSION_FUNCTIONS(X)                                                                  \
    X(memory_desc_create_with_strides) X(memory_desc_destroy) X(matmul_primitive_desc_create)
#endif

/* clang-format off */
#define DNNL_FUNCTIONS(X)                                                                          \
    DNNL_VERSION_FUNCTIONS(X)                                                                      \
    X(engine_create) X(engine_destroy) X(stream_create) X(stream_wait) X(stream_destroy)           \
    X(memory_create) X(memory_destroy) X(memory_desc_get_size)                                     \
    X(primitive_attr_create) X(primitive_attr_destroy)                                             \
    X(primitive_attr_set_fpmath_mode) X(primitive_attr_set_scratchpad_mode)                        \
    X(primitive_desc_query) X(primitive_desc_query_md) X(primitive_desc_destroy)                   \
    X(primitive_create) X(primitive_execute) X(primitive_destroy)
/* clang-format on */

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member */
#define DNNL_MEMBER(name) __typeof__(dnnl_##name) *name;
extern struct dnnl {
    DNNL_FUNCTIONS(DNNL_MEMBER)
    /* Of the OpenMP runtime that oneDNN links. */
    int (*get_max_threads)(void);
    void (*set_num_threads)(int threads);
} dnnl;

/* Fills in `dnnl`, the first time. Returns NULL, or why the library cannot be used. */
const char *dnnl_load(void);

#endif
