#pragma once

#include <berth/detail/allocators/gpu_vector.hpp>
#include <berth/detail/allocators/waiting_resource.hpp>

#include <thrust/device_ptr.h>

namespace berth {
inline namespace BERTH_SYSTEM_NAMESPACE {

/// Memory on the current GPU. Each block is one driver allocation, so IPC and cudaDeviceEnablePeerAccess work.
/// Freeing waits for the device, as cudaFree does; pooled<> and stream_ordered<> do not.
template <class T>
class device_allocator
    : public detail::basic_allocator<T, detail::device_pointers, detail::waiting_resource<detail::device_memory>> {
 public:
  template <class U>
  struct rebind {
    using other = device_allocator<U>;
  };

  device_allocator() = default;
  template <class U>
  BERTH_HOST_DEVICE constexpr device_allocator(device_allocator<U> const& /*other*/) noexcept {}
};

}  // namespace BERTH_SYSTEM_NAMESPACE
}  // namespace berth

template <class T, class U>
class std::vector<T, berth::device_allocator<U>> : berth::detail::no_standard_vector<U> {};
