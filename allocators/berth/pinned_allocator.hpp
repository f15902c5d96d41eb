#pragma once

#include <berth/detail/allocators/gpu_vector.hpp>
#include <berth/detail/allocators/waiting_resource.hpp>

#include <type_traits>

namespace berth {

/// Page-locked host memory, for copies that overlap with computation.
/// Freeing waits for the device, as cudaFreeHost does; pooled<> and stream_ordered<> do not.
template <class T>
class pinned_allocator
    : public detail::basic_allocator<T, detail::raw_pointers, detail::waiting_resource<detail::pinned_memory>> {
 public:
  template <class U>
  struct rebind {
    using other = pinned_allocator<U>;
  };

  pinned_allocator() = default;
  template <class U>
  BERTH_HOST_DEVICE constexpr pinned_allocator(pinned_allocator<U> const& /*other*/) noexcept {}

  // The rest is what Thrust's removed allocator also had.
  using reference = std::add_lvalue_reference_t<T>;
  using const_reference = std::add_lvalue_reference_t<T const>;

  template <class U, std::enable_if_t<std::is_same_v<U const, T const>, int> = 0>
  BERTH_HOST_DEVICE U* address(U& element) const noexcept {
    return reinterpret_cast<U*>(&const_cast<char&>(reinterpret_cast<char const volatile&>(element)));
  }

  [[nodiscard]] T* allocate(std::size_t count, void const* /*hint*/ = nullptr) {
    return pinned_allocator::basic_allocator::allocate(count);
  }
};

}  // namespace berth

#if BERTH_HAS_THRUST
THRUST_NAMESPACE_BEGIN
template <class T, class U>
BERTH_SPECIALISE(device_vector, gpu_vector, ::berth::pinned_allocator<U>);
THRUST_NAMESPACE_END
#endif
