/* Times what opdock_call costs the host beside a raw launch of an empty kernel on the same stream.
 * Each sample is few enough launches that the queue never fills. */
#include "call_cost.h"

namespace {

constexpr int CALLS = 200;

__global__ void nothing() {}

template <class Launch> double sample(cudaStream_t stream, Launch launch) {
    double start = nanoseconds();
    for (int call = 0; call < CALLS; call++)
        launch();
    double each = (nanoseconds() - start) / CALLS;
    cudaError_t error = cudaStreamSynchronize(stream);
    if (error != cudaSuccess || (error = cudaGetLastError()) != cudaSuccess) {
        fprintf(stderr, "%s\n", cudaGetErrorString(error));
        exit(EXIT_FAILURE);
    }
    return each;
}

void time_case(opdock_context *context, opdock_device *device, const char *spelled) {
    opdock_case *parsed = make_case(context, device, spelled);
    opdock_options options = {};
    options.size = sizeof options;
    require(opdock_stream_create(device, &options.stream));
    auto stream = static_cast<cudaStream_t>(options.stream);
    double raw[SAMPLES];
    double whole[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        raw[i] = sample(stream, [&] { nothing<<<1, 32, 0, stream>>>(); });
        whole[i] = sample(stream, [&] {
            require(opdock_call(device, parsed->op, parsed->args, parsed->count, &options));
        });
    }
    printf("%-44s call %5.0f ns, raw launch %5.0f ns: %.3fx\n", spelled, median_of(whole),
           median_of(raw), median_of(whole) / median_of(raw));
    require(opdock_stream_destroy(device, options.stream));
    opdock_case_free(parsed);
}

} // namespace

int main() {
    const char *const cases[] = {
        "lt f32[1024] f32[1024]", "lt f16[1024] 0.3", "lerp f32[1024] f32[1024] 0.3",
        "lerp bf16[64,64] bf16[64,64] bf16[64,1]", "lt f16[63,65]@1,0 f32[65]"};
    opdock_context *context = nullptr;
    opdock_device *device = nullptr;
    require(opdock_open(nullptr, &context));
    require(opdock_device_open(context, "cuda", &device));
    for (const char *spelled : cases)
        time_case(context, device, spelled);
    opdock_close(context);
    return 0;
}
