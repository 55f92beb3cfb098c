#include "library.h"

#include <opdock/sdk/library.h>

#include <cuda.h>
#include <pthread.h>
#include <stdlib.h>

struct cublas cublas;
static char reason[256];

#define SYMBOL(name) {"cublasLt" #name, &cublas.name},

static void load(void) {
    static const opdock_symbol symbols[] = {CUBLAS_FUNCTIONS(SYMBOL)};
    opdock_library_load(CUBLAS_SONAME, symbols, sizeof symbols / sizeof *symbols, reason,
                        sizeof reason);
}

const char *cublas_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return *reason ? reason : NULL;
}

/* The first call may come during a graph's capture, when only the relaxed mode lets it allocate. */
static cublasStatus_t create_handle(cublasLtHandle_t *handle) {
    __typeof__(cuThreadExchangeStreamCaptureMode) *exchange_mode = NULL;
    const opdock_symbol symbol = {"cuThreadExchangeStreamCaptureMode", &exchange_mode};
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    if (!opdock_library_load("libcuda.so.1", &symbol, 1, NULL, 0) ||
        exchange_mode(&mode) != CUDA_SUCCESS)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    const cublasStatus_t status = cublas.Create(handle);
    exchange_mode(&mode);
    return status;
}

static struct known_gpu {
    int32_t ordinal;
    cublasLtHandle_t handle;
    struct known_gpu *next;
} * known;

static cublasStatus_t find_or_add(int32_t ordinal, cublasLtHandle_t *handle) {
    for (const struct known_gpu *gpu = known; gpu; gpu = gpu->next) {
        if (gpu->ordinal == ordinal) {
            *handle = gpu->handle;
            return CUBLAS_STATUS_SUCCESS;
        }
    }
    struct known_gpu *added = malloc(sizeof *added);
    const cublasStatus_t status = added ? create_handle(handle) : CUBLAS_STATUS_ALLOC_FAILED;
    if (status != CUBLAS_STATUS_SUCCESS) {
        free(added);
        return status;
    }
    *added = (struct known_gpu){ordinal, *handle, known};
    known = added;
    return status;
}

cublasStatus_t cublas_handle(int32_t ordinal, cublasLtHandle_t *handle) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    const cublasStatus_t status = find_or_add(ordinal, handle);
    pthread_mutex_unlock(&lock);
    return status;
}
