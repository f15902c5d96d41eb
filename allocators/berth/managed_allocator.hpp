#pragma once

#include <berth/detail/allocators/gpu_vector.hpp>
#include <berth/detail/allocators/waiting_resource.hpp>

#include <type_traits>

namespace berth {

/// Unified memory, which moves to whichever processor touches it. Each block is one driver allocation, so advice
/// applies to it alone. Freeing waits for the device, as cudaFree does.
template <class T>
class managed_allocator
    : public detail::basic_allocator<T, detail::raw_pointers, detail::waiting_resource<detail::managed_memory>> {
 public:
  template <class U>
  struct rebind {
    using other = managed_allocator<U>;
  };

  managed_allocator() = default;
  template <class U>
  BERTH_HOST_DEVICE constexpr managed_allocator(managed_allocator<U> const& /*other*/) noexcept {}
};

/// In place of a GPU's number: the CPU.
inline constexpr int host = cudaCpuDeviceId;

namespace detail {
template <class Container>
std::size_t managed_bytes_of(Container const& container) noexcept {
  static_assert(std::is_same_v<typename Container::allocator_type::berth_resource::memory, managed_memory>,
                "Only managed memory can be prefetched or advised. Give the container berth::managed_allocator.");
  return container.size() * sizeof(typename Container::value_type);
}
}  // namespace detail

/// Queues on `stream` a move of a contiguous container's elements to a GPU, or to berth::host.
template <class Container>
void prefetch(Container const& container, int device, cudaStream_t stream = nullptr) {
  detail::check(berth_prefetch(detail::raw(container.data()), detail::managed_bytes_of(container), device, stream));
}

/// cudaMemAdvise for a contiguous container's elements. Advice covers whole pages, which pooled blocks share.
template <class Container>
void advise(Container const& container, cudaMemoryAdvise advice, int device = host) {
  detail::check(berth_advise(detail::raw(container.data()), detail::managed_bytes_of(container), advice, device));
}

}  // namespace berth

#if BERTH_HAS_THRUST
THRUST_NAMESPACE_BEGIN
template <class T, class U>
BERTH_SPECIALISE(device_vector, gpu_vector, ::berth::managed_allocator<U>);
THRUST_NAMESPACE_END
#endif
