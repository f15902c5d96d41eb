#pragma once

#include <berth/detail/owners/owned_block.hpp>
#include <berth/detail/owners/virtual_bases.hpp>

#include <memory>
#include <type_traits>
#include <utility>

namespace berth {

/// Destroys and frees what an allocate_ function made, as the type that it was made as. T is a type or an array of
/// unknown bound; Allocator is for std::byte.
template <class T, class Allocator>
class deleter {
  using element = std::remove_extent_t<T>;
  static constexpr bool is_careful =
      std::conjunction_v<std::bool_constant<detail::maybe_on_device<Allocator> && !std::is_array_v<T>>,
                         detail::has_virtual_base<std::remove_cv_t<element>>>;

 public:
  /// A raw pointer, unless the object may be on a device and has a virtual base.
  using pointer = std::conditional_t<is_careful, detail::careful_pointer<element>, element*>;

  deleter() = default;
  explicit deleter(detail::owned_block const& block) noexcept : block_(block) {}

  template <class U, std::enable_if_t<std::is_convertible_v<U*, T*>, int> = 0>
  deleter(deleter<U, Allocator> const& other) noexcept : block_(other.block_) {}

  void operator()(pointer object) noexcept {
    if (object) block_.dispose(detail::raw(object));
  }

  /// A pointer to this deleter's object, or to a base of it.
  pointer pointer_to(element* object) const noexcept {
    if constexpr (is_careful) {
      return {object, block_.where()};
    } else {
      return object;
    }
  }

 private:
  template <class, class>
  friend class deleter;

  detail::owned_block block_;
};

/// What allocate_unique<T>(allocator) and, for T[], allocate_unique_array give.
template <class T, class Allocator>
using unique_ptr = std::unique_ptr<T, deleter<T, detail::rebound<Allocator, std::byte>>>;

template <class T>
using device_unique_ptr = unique_ptr<T, device_allocator<std::byte>>;

}  // namespace berth
