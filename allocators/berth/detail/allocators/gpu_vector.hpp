#pragma once

#include <berth/detail/allocators/basic_allocator.hpp>
#include <berth/detail/allocators/stateful_vector.hpp>

#include <type_traits>
#include <utility>
#include <vector>

#if BERTH_HAS_THRUST

namespace berth {

/// Pinned or managed memory behind thrust::device_ptr, so that Thrust's algorithms run on the GPU.
template <class A, class Pointers = detail::device_pointers>
class on_device : public A, public detail::runs_on_stream<on_device<A, Pointers>, Pointers> {
  static_assert(std::is_same_v<detail::pointers_of<A>, detail::raw_pointers>,
                "berth::on_device<A> needs a berth allocator of pinned or managed memory. If A is on the device "
                "already, use it as it is.");
  using types = detail::pointer_types<typename A::value_type, Pointers>;

 public:
  using pointer = typename types::pointer;
  using const_pointer = typename types::const_pointer;
  using system_type = typename types::system_type;
  using berth_pointers = Pointers;

  template <class U>
  struct rebind {
    using other = on_device<detail::rebound<A, U>>;
  };

  using A::A;
  on_device() = default;
  on_device(A const& allocator) noexcept : A(allocator) {}
  template <class B, std::enable_if_t<std::is_convertible_v<B const&, A>, int> = 0>
  on_device(on_device<B> const& other) noexcept : A(static_cast<B const&>(other)) {}

  [[nodiscard]] pointer allocate(std::size_t count) { return pointer(A::allocate(count)); }
  void deallocate(pointer block, std::size_t count) noexcept { A::deallocate(block.get(), count); }
};

namespace detail {

/// With raw pointers, a device_vector would run its algorithms on the CPU. So the device_vector of each allocator
/// of pinned or managed memory is this one.
template <class T, class A>
class gpu_vector : public THRUST_NS_QUALIFIER::device_vector<T, on_device<A>> {
  using base = THRUST_NS_QUALIFIER::device_vector<T, on_device<A>>;

 public:
  using base::base;
  using base::operator=;
  gpu_vector() = default;
  gpu_vector(A const& allocator) : base(on_device<A>{allocator}) {}
  gpu_vector(base const& other) : base(other) {}
  gpu_vector(base&& other) : base(std::move(other)) {}
};

/// Stands in for a std::vector that could only crash.
template <class Allocator>
struct no_standard_vector {
  static_assert(never<Allocator>,
                "std::vector cannot hold elements behind thrust::device_ptr. Use thrust::device_vector, or "
                "berth::managed_allocator or berth::pinned_allocator, whose memory the host can touch.");
};

}  // namespace detail
}  // namespace berth

THRUST_NAMESPACE_BEGIN
BERTH_SPECIALISE_FOR_ADAPTORS(device_vector, gpu_vector, raw_pointers);
THRUST_NAMESPACE_END

template <class T, template <class, class> class Adaptor, class A>
class std::vector<T, Adaptor<A, berth::detail::device_pointers>> : berth::detail::no_standard_vector<A> {};

#endif
