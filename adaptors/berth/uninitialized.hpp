#pragma once

#include <berth/detail/adaptors/skips_construction.hpp>
#include <berth/detail/allocators/gpu_vector.hpp>

#include <type_traits>
#include <utility>

namespace berth {

namespace detail {

template <class A, class... Arguments>
using construct_probe = decltype(std::declval<A&>().construct(std::declval<Arguments>()...));
template <class A>
using host_check_probe = decltype(std::declval<A const&>().resource().require_host_access());

}  // namespace detail

/// As A, but sizing a container writes nothing to trivial elements. Other elements, and given values, are as usual.
template <class A, class Pointers = detail::pointers_of<A>>
class uninitialized : public A {
 public:
  using berth_leaves_uninitialized = std::true_type;

  template <class U>
  struct rebind {
    using other = uninitialized<detail::rebound<A, U>>;
  };

  using A::A;
  uninitialized() = default;
  uninitialized(A const& allocator) noexcept : A(allocator) {}
  template <class B, std::enable_if_t<std::is_constructible_v<A, B const&>, int> = 0>
  uninitialized(uninitialized<B, Pointers> const& other) noexcept : A(static_cast<B const&>(other)) {}

  template <
      class U,
      std::enable_if_t<detail::needs_no_construction<U> && !detail::detects<detail::host_check_probe, A>, int> = 0>
  BERTH_HOST_DEVICE static void construct(U* place) noexcept {
    detail::skips_construction::construct(place);
  }

  template <class U, std::enable_if_t<
                         detail::needs_no_construction<U> && detail::detects<detail::host_check_probe, A>, int> = 0>
  void construct(U* /*place*/) const {
    this->resource().require_host_access();
  }

  /// A's own construct, where it has one.
  template <class U, class... Arguments,
            std::enable_if_t<(sizeof...(Arguments) > 0 || !detail::needs_no_construction<U>) &&
                                 detail::detects<detail::construct_probe, A, U*, Arguments...>,
                             int> = 0>
  void construct(U* place, Arguments&&... arguments) {
    A::construct(place, std::forward<Arguments>(arguments)...);
  }
};

}  // namespace berth
