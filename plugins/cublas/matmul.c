/* cuBLAS is column-major, so it sees each matrix transposed, and computes out' = weight x'. */
#include "matmul.h"

/* Runs the next step unless an earlier one has failed. */
#define THEN(step) (status = status == CUBLAS_STATUS_SUCCESS ? (step) : status)

static cudaDataType_t data_type(opdock_type type) {
    switch (type) {
    case OPDOCK_F16: return CUDA_R_16F;
    case OPDOCK_BF16: return CUDA_R_16BF;
    case OPDOCK_F32: return CUDA_R_32F;
    default: return CUDA_R_64F;
    }
}

uint32_t matrix_alignment(const struct matrix *matrix) {
    const uint64_t offsets = (uintptr_t)matrix->first |
                             (uint64_t)(matrix->stride * opdock_type_size(matrix->type)) | 256;
    return 1U << __builtin_ctzll(offsets);
}

static cublasStatus_t describe_product(const struct matmul *matmul, cublasLtMatmulDesc_t product) {
    const int32_t transposed = CUBLAS_OP_T;
    const uint32_t epilogue = CUBLASLT_EPILOGUE_BIAS;
    const opdock_type type = matmul->matrices[WEIGHT].type;
    const bool wide = type == OPDOCK_F64;
    const cublasComputeType_t compute = wide ? CUBLAS_COMPUTE_64F
                                        : type == OPDOCK_F32 && matmul->may_round
                                            ? CUBLAS_COMPUTE_32F_FAST_TF32
                                            : CUBLAS_COMPUTE_32F;
    cublasStatus_t status = cublas.MatmulDescInit_internal(product, sizeof *product, compute,
                                                           wide ? CUDA_R_64F : CUDA_R_32F);
    THEN(cublas.MatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_TRANSA, &transposed,
                                       sizeof transposed));
    if (matmul->bias) {
        THEN(cublas.MatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue,
                                           sizeof epilogue));
        THEN(cublas.MatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                           &matmul->bias, sizeof matmul->bias));
    }
    return status;
}

/* A sum that is split must not pass through the output's dtype, nor be joined by atomics. */
static cublasStatus_t describe_limits(const struct matmul *matmul, uint64_t workspace_bytes,
                                      cublasLtMatmulPreference_t limits) {
    static const cublasLtMatmulPreferenceAttributes_t alignments[MATRICES] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
    const uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    cublasStatus_t status = cublas.MatmulPreferenceInit_internal(limits, sizeof *limits);
    THEN(cublas.MatmulPreferenceSetAttribute(limits, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                             &workspace_bytes, sizeof workspace_bytes));
    THEN(cublas.MatmulPreferenceSetAttribute(limits, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                             &schemes, sizeof schemes));
    for (int i = 0; i < MATRICES; i++) {
        const uint32_t bytes = matrix_alignment(&matmul->matrices[i]);
        THEN(cublas.MatmulPreferenceSetAttribute(limits, alignments[i], &bytes, sizeof bytes));
    }
    return status;
}

cublasStatus_t matmul_run(cublasLtHandle_t handle, const struct matmul *matmul, void *workspace,
                          uint64_t workspace_bytes, cudaStream_t stream) {
    static const float narrow[] = {0, 1};
    static const double wide[] = {0, 1};
    const struct matrix *matrices = matmul->matrices;
    cublasLtMatmulDescOpaque_t product;
    cublasLtMatmulPreferenceOpaque_t limits;
    cublasLtMatrixLayoutOpaque_t layouts[MATRICES];
    cublasLtMatmulHeuristicResult_t best;
    int found = 0;
    cublasStatus_t status = describe_product(matmul, &product);
    THEN(describe_limits(matmul, workspace_bytes, &limits));
    for (int i = 0; i < MATRICES; i++)
        THEN(cublas.MatrixLayoutInit_internal(
            &layouts[i], sizeof *layouts, data_type(matrices[i].type), (uint64_t)matrices[i].length,
            (uint64_t)matrices[i].rows, matrices[i].stride));
    THEN(cublas.MatmulAlgoGetHeuristic(handle, &product, &layouts[WEIGHT], &layouts[X],
                                       &layouts[RESIDUAL], &layouts[OUT], &limits, 1, &best,
                                       &found));
    THEN(found ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED);
    const bool is_wide = matrices[OUT].type == OPDOCK_F64;
    const void *alpha = is_wide ? (const void *)&wide[1] : &narrow[1];
    const void *beta =
        is_wide ? (const void *)&wide[matmul->has_residual] : &narrow[matmul->has_residual];
    THEN(cublas.Matmul(handle, &product, alpha, matrices[WEIGHT].first, &layouts[WEIGHT],
                       matrices[X].first, &layouts[X], beta, matrices[RESIDUAL].first,
                       &layouts[RESIDUAL], matrices[OUT].first, &layouts[OUT], &best.algo,
                       workspace, workspace_bytes, stream));
    return status;
}
