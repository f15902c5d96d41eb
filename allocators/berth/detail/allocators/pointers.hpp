#pragma once

#include <berth/detail/interface/thrust_system.hpp>

#include <type_traits>

// Declared, not included: the pinned and managed headers must not cost Thrust's compile time.
#if BERTH_HAS_THRUST
THRUST_NAMESPACE_BEGIN
template <typename T>
class device_ptr;
template <typename T, typename Alloc>
class device_vector;
template <typename T, typename Alloc>
class host_vector;
template <typename DerivedPolicy>
struct device_execution_policy;
namespace detail {
template <typename T, typename Alloc>
class vector_base;
template <typename T, typename Alloc>
class contiguous_storage;
}  // namespace detail
THRUST_NAMESPACE_END
#endif

namespace berth::detail {

// Each adaptor carries one of these as a second template argument. C++17 has no other way to specialise a container
// for every nesting of adaptors.
struct raw_pointers;      ///< T*, to memory that a GPU can touch too.
struct device_pointers;   ///< thrust::device_ptr<T>.
struct foreign_pointers;  ///< Nothing is known of the memory when the program is compiled.

template <class Allocator, class = void>
struct pointers_of_allocator {
  using type = foreign_pointers;
};
template <class Allocator>
struct pointers_of_allocator<Allocator, std::void_t<typename Allocator::berth_pointers>> {
  using type = typename Allocator::berth_pointers;
};
template <class Allocator>
using pointers_of = typename pointers_of_allocator<Allocator>::type;

template <class T, class Pointers>
struct pointer_types {
  using pointer = T*;
  using const_pointer = T const*;
};

template <class Pointers>
class vector_policy;

#if BERTH_HAS_THRUST
template <class T>
struct pointer_types<T, device_pointers> {
  using pointer = THRUST_NS_QUALIFIER::device_ptr<T>;
  using const_pointer = THRUST_NS_QUALIFIER::device_ptr<T const>;
  using system_type = vector_policy<device_pointers>;
};
#endif

template <class T>
T* raw(T* pointer) noexcept {
  return pointer;
}
template <class Pointer>
auto raw(Pointer const& pointer) noexcept -> decltype(pointer.get()) {
  return pointer.get();
}

template <class Default, template <class...> class Probe, class... Arguments>
struct detector : std::false_type {};
template <template <class...> class Probe, class... Arguments>
struct detector<std::void_t<Probe<Arguments...>>, Probe, Arguments...> : std::true_type {};

/// Whether Probe<Arguments...> is a type.
template <template <class...> class Probe, class... Arguments>
inline constexpr bool detects = detector<void, Probe, Arguments...>::value;

template <class...>
inline constexpr bool never = false;

}  // namespace berth::detail
