#pragma once

#include <berth/detail/interface/calls.hpp>

namespace berth::detail {

/// A stream that is kept for many calls.
class bound_stream {
 public:
  /// One that is only named, and serves no allocation.
  explicit bound_stream(cudaStream_t stream) noexcept : named_(stream) {}

  bound_stream(cudaStream_t stream, berth_kind kind) : named_(stream) {
    check(berth_stream_bind(stream, kind, &bound_));
  }

  /// As the user gave it.
  cudaStream_t named() const noexcept { return named_; }
  berth_stream const* get() const noexcept { return &bound_; }

  /// The default pool on this stream's device.
  berth_pool* default_pool(berth_kind kind) const {
    int const device = bound_.context.device;
    return checked(berth_pool_default(kind, device >= 0 ? device : BERTH_CURRENT_DEVICE));
  }

  /// A default stream's handle names another stream on another device, and perhaps in another thread.
  friend bool operator==(bound_stream const& a, bound_stream const& b) noexcept {
    return a.named_ == b.named_ && a.bound_.context.device == b.bound_.context.device &&
           (a.bound_.handle != cudaStreamPerThread || a.bound_.home_thread == b.bound_.home_thread);
  }

 private:
  cudaStream_t named_;
  berth_stream bound_{sizeof(berth_stream), nullptr, 0, 0, {nullptr, 0, -1}};
};

}  // namespace berth::detail
