#pragma once

#include <berth/detail/allocators/pointers.hpp>
#include <berth/detail/interface/attributes.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>

namespace berth::detail {

template <class Allocator, class U>
using rebound = typename std::allocator_traits<Allocator>::template rebind_alloc<U>;

template <class Allocator>
using device_memory_probe = decltype(std::declval<Allocator&>().allow_device_memory());

/// A copy for another type, for a user that never touches the memory from the host unless it may.
template <class U, class Allocator>
rebound<Allocator, U> rebound_for_raw_memory(Allocator const& allocator) noexcept {
  rebound<Allocator, U> copy{allocator};
  if constexpr (detects<device_memory_probe, Allocator>) copy.allow_device_memory();
  return copy;
}

/// The Allocator requirements, once. A Resource has obtain(bytes, alignment), give_back(block, bytes, alignment)
/// and, unless it is empty, same_as(other).
template <class T, class Pointers, class Resource>
class basic_allocator : public pointer_types<T, Pointers>, protected Resource {
 public:
  using value_type = T;
  using typename pointer_types<T, Pointers>::pointer;
  using size_type = std::size_t;
  using difference_type = std::ptrdiff_t;
  using is_always_equal = std::is_empty<Resource>;
  // Thrust would otherwise free through the wrong allocator, or throw.
  using propagate_on_container_move_assignment = std::true_type;
  using propagate_on_container_swap = std::true_type;

  using berth_pointers = Pointers;
  using berth_resource = Resource;

  /// Gives a null pointer for a count of zero.
  [[nodiscard]] pointer allocate(size_type count) {
    std::size_t const bytes = count <= max_size() ? count * element_bytes() : SIZE_MAX;
    return pointer(static_cast<T*>(this->obtain(bytes, alignof(element))));
  }

  void deallocate(pointer block, size_type count) noexcept {
    this->give_back(const_cast<std::remove_cv_t<T>*>(raw(block)), count * element_bytes(), alignof(element));
  }

  BERTH_HOST_DEVICE constexpr size_type max_size() const noexcept { return PTRDIFF_MAX / element_bytes(); }

  BERTH_HOST_DEVICE constexpr Resource const& resource() const noexcept { return *this; }

 protected:
  basic_allocator() = default;
  explicit basic_allocator(Resource const& resource) noexcept : Resource(resource) {}

 private:
  using element = std::conditional_t<std::is_void_v<T>, char, T>;

  // NOLINTNEXTLINE(bugprone-sizeof-expression): containers allocate pointers too.
  BERTH_HOST_DEVICE static constexpr std::size_t element_bytes() noexcept { return sizeof(element); }
};

template <class T, class U, class P, class Resource, std::enable_if_t<std::is_empty_v<Resource>, int> = 0>
BERTH_HOST_DEVICE constexpr bool operator==(basic_allocator<T, P, Resource> const& /*a*/,
                                            basic_allocator<U, P, Resource> const& /*b*/) noexcept {
  return true;
}
template <class T, class U, class P, class Resource, std::enable_if_t<std::is_empty_v<Resource>, int> = 0>
BERTH_HOST_DEVICE constexpr bool operator!=(basic_allocator<T, P, Resource> const& /*a*/,
                                            basic_allocator<U, P, Resource> const& /*b*/) noexcept {
  return false;
}

template <class T, class U, class P, class Resource, std::enable_if_t<!std::is_empty_v<Resource>, int> = 0>
bool operator==(basic_allocator<T, P, Resource> const& a, basic_allocator<U, P, Resource> const& b) noexcept {
  return a.resource().same_as(b.resource());
}
template <class T, class U, class P, class Resource, std::enable_if_t<!std::is_empty_v<Resource>, int> = 0>
bool operator!=(basic_allocator<T, P, Resource> const& a, basic_allocator<U, P, Resource> const& b) noexcept {
  return !a.resource().same_as(b.resource());
}

}  // namespace berth::detail
