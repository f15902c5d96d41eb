#pragma once

#include "platform/cuda/driver.hpp"

#include <array>
#include <bitset>
#include <cstdint>

namespace berth::core {

/// One life of a device's primary context: cudaDeviceReset keeps the handle and changes the id.
/// A null handle stands for memory that needs no context.
struct context {
  CUcontext handle = nullptr;
  unsigned long long id = 0;
  int device = -1;  ///< Negative if unknown.

  /// CUDA_ERROR_CONTEXT_IS_DESTROYED once this life is over.
  CUresult status() const noexcept {
    if (handle == nullptr) return CUDA_SUCCESS;
    unsigned long long now = 0;
    CUresult const result = driver().context_id(handle, &now);
    return result == CUDA_SUCCESS && now != id ? CUDA_ERROR_CONTEXT_IS_DESTROYED : result;
  }
  bool is_alive() const noexcept { return status() == CUDA_SUCCESS; }
  bool was_reset() const noexcept { return status() == CUDA_ERROR_CONTEXT_IS_DESTROYED; }
};

using device_set = std::bitset<max_devices>;
inline constexpr device_set all_devices{~0ULL};

/// The device's primary context, which is started if need be.
context started_context(int device);

/// The same, but null if the program is not using the device.
context context_in_use(int device);

/// Null if the thread has none.
CUcontext get_current_context();

/// Zero if the thread has none, or if it has been destroyed.
inline unsigned long long get_current_context_id() noexcept {
  unsigned long long id = 0;
  return driver().context_id(nullptr, &id) == CUDA_SUCCESS ? id : 0;
}

inline bool thread_has_context() { return get_current_context() != nullptr; }

enum class context_kind {
  primary,  ///< Also for no context, where the runtime would start a primary one.
  green,    ///< A device fence covers its work, but its default streams are not the primary context's.
  created,  ///< From cuCtxCreate. No device fence covers its work.
};

context_kind get_context_kind(CUcontext handle);

inline bool is_in_primary_context() { return get_context_kind(get_current_context()) == context_kind::primary; }

/// Throws std::invalid_argument for a context from cuCtxCreate.
void require_supported_context(CUcontext handle);

/// For a free, which cannot throw that: synchronizes such a context, as cuMemFree would.
void synchronize_if_unsupported(CUcontext handle);

/// The device that this thread's next kernel would run on.
int current_device();

/// For memory that every device can reach: any context in use is better than a new one on GPU 0.
int any_device_in_use();

/// cudaMalloc leaves a fresh thread fit for the driver's calls, and so does this. It starts no context.
void give_thread_a_context();

/// Throws std::invalid_argument if there is no such GPU.
void require_device(int device);

/// Zero if the driver is too old to know the attribute.
int device_attribute(CUdevice_attribute attribute, int device);

bool every_device_has(CUdevice_attribute attribute);

std::size_t device_memory_total(int device);

/// The same in every process. Each instance of a partitioned GPU has its own.
std::array<char, 16> device_uuid(int device);

/// While it lives, this thread's calls leave all graph captures valid.
class relaxed_capture {
 public:
  relaxed_capture() { check(driver().exchange_capture_mode(&before_), "relax the capture mode"); }
  relaxed_capture(relaxed_capture const&) = delete;
  relaxed_capture& operator=(relaxed_capture const&) = delete;
  ~relaxed_capture() { driver().exchange_capture_mode(&before_); }

  bool was_relaxed_already() const noexcept { return before_ == CU_STREAM_CAPTURE_MODE_RELAXED; }

 private:
  CUstreamCaptureMode before_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Borrows a context, in relaxed capture mode, and leaves the thread as it was.
class context_scope : public relaxed_capture {
 public:
  explicit context_scope(context const& borrowed);
  context_scope(context_scope const&) = delete;
  context_scope& operator=(context_scope const&) = delete;
  ~context_scope();
};

}  // namespace berth::core
