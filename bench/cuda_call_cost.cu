/* Times what opdock_call costs the host beside a raw launch of an empty kernel on the same stream.
 * A sample has few enough launches that the queue never fills. */
#include "support.h"

namespace {

constexpr int CALLS = 200;
constexpr int SAMPLES = 101;

__global__ void empty_kernel() {}

/* Returns the host's nanoseconds for each of the CALLS launches that `launch_all` makes. */
template <class Launch> double sample(cudaStream_t stream, Launch launch_all) {
    double start = opdock_now();
    launch_all();
    double each = 1e9 * (opdock_now() - start) / CALLS;
    cudaError_t error = cudaStreamSynchronize(stream);
    if (error != cudaSuccess || (error = cudaGetLastError()) != cudaSuccess) {
        fprintf(stderr, "%s\n", cudaGetErrorString(error));
        exit(EXIT_FAILURE);
    }
    return each;
}

void time_case(opdock_context *context, opdock_device *device, const char *case_text) {
    opdock_case *parsed = make_case(context, device, case_text);
    opdock_options options = {};
    options.size = sizeof options;
    require(opdock_stream_create(device, &options.stream));
    auto stream = static_cast<cudaStream_t>(options.stream);
    double launch_ns[SAMPLES];
    double call_ns[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        launch_ns[i] = sample(stream, [&] {
            for (int call = 0; call < CALLS; call++)
                empty_kernel<<<1, 32, 0, stream>>>();
        });
        call_ns[i] = sample(stream, [&] { call_repeatedly(device, parsed, &options, CALLS); });
    }
    printf("%-44s call %5.0f ns, raw launch %5.0f ns: %.3fx\n", case_text, median(call_ns, SAMPLES),
           median(launch_ns, SAMPLES), median(call_ns, SAMPLES) / median(launch_ns, SAMPLES));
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
    for (const char *case_text : cases)
        time_case(context, device, case_text);
    opdock_close(context);
    return 0;
}
