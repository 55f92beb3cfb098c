#include "skinny.cuh"

skinny_kernel skinny_kernel_f16(coding which, int64_t pass_tokens) {
    return skinny_kernel_for<__half>(which, pass_tokens);
}
