#include "platform/errors.hpp"
#include "platform/foreign_runtime.hpp"

#include <hip/hip_runtime_api.h>

#include <string>

namespace berth::core {
namespace {

void check(hipError_t result, char const* doing) {
  if (result != hipSuccess)
    throw runtime_failure{vendor::hip, result, doing + std::string{": "} + hipGetErrorName(result)};
}

/// For failures that berth deals with: takes them out of hipGetLastError, unless the caller had an error there.
template <class Call>
hipError_t quietly(Call call) {
  bool const was_clean = hipPeekAtLastError() == hipSuccess;
  hipError_t const result = call();
  if (result != hipSuccess && was_clean) static_cast<void>(hipGetLastError());
  return result;
}

int device_count() {
  int count = 0;
  return quietly([&] { return hipGetDeviceCount(&count); }) == hipSuccess ? count : 0;
}

class device_scope {
 public:
  explicit device_scope(int device) {
    check(hipGetDevice(&before_), "find the current HIP device");
    check(hipSetDevice(device), "select a HIP device");
  }
  device_scope(device_scope const&) = delete;
  device_scope& operator=(device_scope const&) = delete;
  ~device_scope() { static_cast<void>(hipSetDevice(before_)); }

 private:
  int before_ = 0;
};

class hip final : public foreign_runtime {
 public:
  bool is_available() const override {
    static bool const found = device_count() > 0;
    return found;
  }

  bool runs_on_cuda() const override {
#ifdef __HIP_PLATFORM_NVIDIA__
    return true;
#else
    return false;
#endif
  }

  bool device_is_host() const override { return false; }

  int current_device() const override {
    int device = 0;
    check(hipGetDevice(&device), "find the current HIP device");
    return device;
  }

  std::size_t capacity(placement /*where*/, int device) const override {
    device_scope const scope{device};
    std::size_t free = 0;
    std::size_t total = 0;
    check(hipMemGetInfo(&free, &total), "read a HIP device's size");
    return total;
  }

  void* allocate(placement where, int device, std::size_t bytes) const override {
    device_scope const scope{device};
    void* block = nullptr;
    hipError_t const result = quietly([&] {
      if (where == placement::device) return hipMalloc(&block, bytes);
      if (where == placement::managed) return hipMallocManaged(&block, bytes, hipMemAttachGlobal);
      return hipHostMalloc(&block, bytes, hipHostMallocPortable | hipHostMallocMapped);
    });
    if (result == hipErrorOutOfMemory) return nullptr;
    check(result, "allocate HIP memory");
    return block;
  }

  void release(placement where, int device, void* block) const override {
    device_scope const scope{device};
    check(where == placement::pinned ? hipHostFree(block) : hipFree(block), "free HIP memory");
  }

  void wait(int device) const override {
    for (int each = 0, count = device_count(); each < count; ++each) {
      int reaches = 1;
      if (device >= 0 && each != device)
        check(hipDeviceCanAccessPeer(&reaches, each, device), "ask whether two GPUs are peers");
      if (reaches == 0) continue;
      device_scope const scope{each};
      check(hipDeviceSynchronize(), "wait for a HIP device");
    }
  }

  void copy(void* to, int /*to_device*/, void const* from, int /*from_device*/, std::size_t bytes) const override {
    check(hipMemcpy(to, from, bytes, hipMemcpyDefault), "copy HIP memory");
    check(hipStreamSynchronize(nullptr), "copy HIP memory");  // A copy to the device may return early.
  }

  placement placement_of(void const* pointer) const override {
    hipPointerAttribute_t found{};
    if (!is_available() || quietly([&] { return hipPointerGetAttributes(&found, pointer); }) != hipSuccess) {
      return placement::elsewhere;
    }
#if HIP_VERSION_MAJOR >= 6
    hipMemoryType const type = found.type;
#else
    hipMemoryType const type = found.memoryType;
#endif
    if (found.isManaged != 0) return placement::managed;
    return type == hipMemoryTypeDevice ? placement::device
           : type == hipMemoryTypeHost ? placement::pinned
                                       : placement::elsewhere;
  }
};

}  // namespace

foreign_runtime const& linked_hip_runtime() {
  static hip const runtime;
  return runtime;
}

}  // namespace berth::core
