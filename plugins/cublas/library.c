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

struct known_gpu {
    int32_t ordinal;
    cublasLtHandle_t handle;
    struct known_gpu *next;
};

cublasStatus_t cublas_handle(int32_t ordinal, cublasLtHandle_t *handle) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct known_gpu *known;
    cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
    pthread_mutex_lock(&lock);
    struct known_gpu *gpu = known;
    while (gpu && gpu->ordinal != ordinal)
        gpu = gpu->next;
    if (!gpu) {
        gpu = malloc(sizeof *gpu);
        status = gpu ? create_handle(handle) : CUBLAS_STATUS_ALLOC_FAILED;
        if (status == CUBLAS_STATUS_SUCCESS) {
            *gpu = (struct known_gpu){ordinal, *handle, known};
            known = gpu;
        } else {
            free(gpu);
        }
    } else {
        *handle = gpu->handle;
    }
    pthread_mutex_unlock(&lock);
    return status;
}
