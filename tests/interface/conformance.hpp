#pragma once

#include "../rig/cuda_objects.hpp"

#include <berth/detail/allocators/basic_allocator.hpp>

#include <memory>

/// The standard's Allocator requirements, and hazards 12 and 13. `allocator` is for int.
template <class A>
void check_conformance(A const& allocator, bool can_rebind_and_allocate = true) {
  using traits = std::allocator_traits<A>;
  using berth::detail::raw;
  using berth::detail::rebound;
  struct incomplete;
  struct alignas(512) wide {
    char byte;
  };
  struct alignas(4096) page {
    char byte;
  };

  static_assert(std::is_same_v<typename traits::value_type, int>);
  static_assert(std::is_same_v<rebound<rebound<A, double>, int>, A> && std::is_same_v<rebound<A, int>, A>);
  static_assert(std::is_nothrow_copy_constructible_v<A> && std::is_nothrow_move_constructible_v<A>);
  static_assert(std::is_nothrow_copy_assignable_v<A> && std::is_nothrow_move_assignable_v<A> &&
                std::is_nothrow_swappable_v<A>);
  static_assert(std::is_nothrow_constructible_v<rebound<A, double>, A const&>);
  static_assert(traits::propagate_on_container_move_assignment::value &&
                traits::propagate_on_container_swap::value);
  static_assert(std::is_convertible_v<typename traits::pointer, typename traits::const_pointer>);
  static_assert(noexcept(std::declval<A&>().deallocate(std::declval<typename traits::pointer>(), 1)));

  A copy = allocator;
  A const moved = std::move(copy);
  CHECK((copy == allocator && moved == allocator && !(moved != allocator)));  // NOLINT(bugprone-use-after-move)
  CHECK(A{rebound<A, void>{allocator}} == allocator);
  CHECK(rebound<A, incomplete>{allocator} == allocator);
  CHECK(traits::max_size(allocator) == PTRDIFF_MAX / sizeof(int));

  traits::deallocate(copy, traits::allocate(copy, 0), 0);
  for (std::size_t const count :
       {traits::max_size(copy), traits::max_size(copy) + 1, SIZE_MAX / sizeof(int) + 2, SIZE_MAX}) {
    CHECK_THROWS_AS(static_cast<void>(traits::allocate(copy, count)), std::bad_alloc);
  }
  auto const block = traits::allocate(copy, 100, typename traits::const_void_pointer{});
  A other = moved;
  traits::deallocate(other, block, 100);  // Any equal allocator can free it.
  if (!can_rebind_and_allocate) return;

  auto const check_alignment = [&](auto const& element) {
    using type = std::decay_t<decltype(element)>;
    rebound<A, type> aligned{allocator};
    auto const odd = traits::allocate(copy, 1);
    auto const first = aligned.allocate(1);
    auto const second = aligned.allocate(3);
    for (auto const& each : {first, second})
      CHECK(reinterpret_cast<std::uintptr_t>(raw(each)) % alignof(type) == 0);
    aligned.deallocate(first, 1);
    aligned.deallocate(second, 3);
    traits::deallocate(copy, odd, 1);
  };
  check_alignment(wide{});
  check_alignment(page{});
}
