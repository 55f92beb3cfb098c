/* The functions of cuDNN that the plugin uses. It is built for one major version. */
#ifndef OPDOCK_CUDNN_LIBRARY_H
#define OPDOCK_CUDNN_LIBRARY_H

#include <cudnn_graph.h>

#define QUOTED(text) #text
#define SONAME_OF(major) "libcudnn.so." QUOTED(major)
#define CUDNN_SONAME SONAME_OF(CUDNN_MAJOR)

/* clang-format off */
#define CUDNN_FUNCTIONS(X)                                                                         \
    X(Create) X(SetStream) X(GetVersion) X(GetErrorString) X(BackendCreateDescriptor)              \
    X(BackendDestroyDescriptor) X(BackendSetAttribute) X(BackendGetAttribute) X(BackendFinalize)   \
    X(BackendExecute)
/* clang-format on */

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member */
#define CUDNN_MEMBER(name) __typeof__(cudnn##name) *name;
extern struct cudnn { CUDNN_FUNCTIONS(CUDNN_MEMBER) } cudnn;

/* Fills in `cudnn`, the first time. Returns NULL, or why the library cannot be used. */
const char *cudnn_load(void);

#endif
