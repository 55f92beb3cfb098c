/* The little of CUDA that the shim needs. It is declared here, so that no toolkit is needed. */
#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <dlfcn.h>

#if SHIM_CUDA
#include <ATen/cuda/Sleep.h>

extern "C" int32_t aoti_torch_get_current_cuda_stream(int32_t device, void **stream);
#endif

namespace shim {

inline void *current_stream([[maybe_unused]] c10::Device device) {
    void *stream = nullptr;
#if SHIM_CUDA
    TORCH_CHECK(device.is_cpu() || aoti_torch_get_current_cuda_stream(device.index(), &stream) == 0,
                "PyTorch has no current stream on ", device);
#endif
    return stream;
}

/* Keeps the current stream busy for at least that long, on a GPU of up to 3 GHz. */
inline void hold_stream([[maybe_unused]] double seconds) {
#if SHIM_CUDA
    at::cuda::sleep(static_cast<int64_t>(seconds * 3e9));
#endif
}

/* PyTorch has loaded the driver by the time that it has a tensor on a GPU. */
template <class... Args> int call_driver(const char *name, Args... args) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    const auto function =
        reinterpret_cast<int (*)(Args...)>(driver ? dlsym(driver, name) : nullptr);
    return function ? function(args...) : -1;
}

/* The device must be current. */
inline bool is_capturing(c10::Device device) {
    int status = 0;
    return device.is_cuda() &&
           (call_driver("cuStreamIsCapturing", current_stream(device), &status) != 0 || status);
}

/* Lets this thread wait and allocate, which would otherwise spoil another thread's capture. */
class RelaxedCapture {
  public:
    explicit RelaxedCapture(c10::Device device) : on_gpu(device.is_cuda()) {
        exchange();
    }
    RelaxedCapture(const RelaxedCapture &) = delete;
    ~RelaxedCapture() {
        exchange();
    }

  private:
    void exchange() {
        if (on_gpu)
            call_driver("cuThreadExchangeStreamCaptureMode", &mode);
    }

    bool on_gpu;
    int mode = 2; /* CU_STREAM_CAPTURE_MODE_RELAXED */
};

} // namespace shim
