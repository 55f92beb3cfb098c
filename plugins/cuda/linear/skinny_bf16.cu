#include "skinny.cuh"

skinny_kernel skinny_kernel_bf16(coding which, int64_t pass_tokens) {
    return skinny_kernel_for<__nv_bfloat16>(which, pass_tokens);
}
