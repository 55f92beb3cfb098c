/* The functions of cuBLASLt that the plugin uses. It is built for one major version. */
#ifndef OPDOCK_CUBLAS_LIBRARY_H
#define OPDOCK_CUBLAS_LIBRARY_H

#include <cublasLt.h>

#define QUOTED(text) #text
#define SONAME_OF(major) "libcublasLt.so." QUOTED(major)
#define CUBLAS_SONAME SONAME_OF(CUBLAS_VER_MAJOR)

/* clang-format off */
#define CUBLAS_FUNCTIONS(X)                                                                        \
    X(Create) X(GetStatusString) X(Matmul) X(MatmulAlgoGetHeuristic)                               \
    X(MatmulDescInit_internal) X(MatmulDescSetAttribute) X(MatrixLayoutInit_internal)              \
    X(MatmulPreferenceInit_internal) X(MatmulPreferenceSetAttribute)
/* clang-format on */

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member */
#define CUBLAS_MEMBER(name) __typeof__(cublasLt##name) *name;
extern struct cublas { CUBLAS_FUNCTIONS(CUBLAS_MEMBER) } cublas;

/* Fills in `cublas`, the first time. Returns NULL, or why the library cannot be used. */
const char *cublas_load(void);

/* Gives the handle of the current GPU, whose number is `ordinal`. It is made at its first use, and
 * kept for good, since destroying one waits for the whole GPU. */
cublasStatus_t cublas_handle(int32_t ordinal, cublasLtHandle_t *handle);

#endif
