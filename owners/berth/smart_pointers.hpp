#pragma once

#include <berth/adopt.hpp>
#include <berth/deleter.hpp>

#include <cstddef>
#include <memory>
#include <stdexcept>
#include <type_traits>
#include <utility>

// An object behind thrust::device_ptr, or of a kind that the host cannot touch, is built and destroyed on the
// device. With a stream-ordered allocator that is queued on the stream. Otherwise the object is ready on return.

namespace berth {

namespace detail {

template <class Owned, class Allocator>
unique_ptr<Owned, Allocator> own(owned_block const& block) noexcept {
  auto* first = static_cast<std::remove_extent_t<Owned>*>(block.start());
  typename unique_ptr<Owned, Allocator>::deleter_type undo{block};
  auto const pointer = undo.pointer_to(first);
  return {pointer, std::move(undo)};
}

/// Keeps T from being deduced, so that a literal 0 is a value.
template <class T>
using exactly = std::enable_if_t<true, T>;

template <class T, class U>
using if_converts = std::enable_if_t<std::is_constructible_v<T, U const&>, int>;

}  // namespace detail

/// A std::shared_ptr<T[]> that a std::shared_ptr<T> can share too.
template <class T>
class shared_array : public std::shared_ptr<T[]> {
 public:
  using std::shared_ptr<T[]>::shared_ptr;
  shared_array(std::shared_ptr<T[]> other) noexcept : std::shared_ptr<T[]>(std::move(other)) {}

  template <class U, std::enable_if_t<std::is_same_v<U const, T const> && std::is_convertible_v<T*, U*>, int> = 0>
  operator std::shared_ptr<U>() const noexcept {
    return {*this, this->get()};
  }
};

inline namespace BERTH_KERNEL_NAMESPACE {

/// One object, from arguments that are copied byte for byte if it is built on a device.
template <class T, class Allocator, class... Arguments>
unique_ptr<T, Allocator> allocate_unique(Allocator const& allocator, Arguments&&... arguments) {
  static_assert(!std::is_array_v<T>, "For an array, use berth::allocate_unique_array<T>(allocator, count).");
  using object = std::remove_cv_t<T>;
  return detail::own<T, Allocator>(
      detail::make_block<object>(allocator, 1, [&](detail::location const& where, object* place) {
        detail::build<Allocator>(
            where, place, 1,
            detail::from_arguments<object, true, Arguments...>{{std::forward<Arguments>(arguments)...}});
      }));
}

/// Leaves trivial elements unwritten, and default-constructs others.
template <class T, class Allocator>
unique_ptr<T[], Allocator> allocate_unique_array(Allocator const& allocator, std::size_t count) {
  using object = std::remove_cv_t<T>;
  return detail::own<T[], Allocator>(detail::make_block<object>(
      allocator, count, [&]([[maybe_unused]] detail::location const& where, [[maybe_unused]] object* first) {
        if constexpr (!detail::needs_no_construction<object>) {
          detail::build<Allocator>(where, first, count, detail::from_arguments<object, false>{});
        }
      }));
}

template <class T, class Allocator>
unique_ptr<T[], Allocator> allocate_unique_array(Allocator const& allocator, std::size_t count,
                                                 detail::exactly<T> const& value) {
  using object = std::remove_cv_t<T>;
  return detail::own<T[], Allocator>(
      detail::make_block<object>(allocator, count, [&](detail::location const& where, object* first) {
        detail::build<Allocator>(where, first, count,
                                 detail::from_arguments<object, false, object const&>{{value}});
      }));
}

/// Converts `count` values, which may be on the host or on a device. Host values have been read when it returns.
template <class T, class Allocator, class U, detail::if_converts<T, U> = 0>
unique_ptr<T[], Allocator> allocate_unique_array(Allocator const& allocator, std::size_t count, U const* values) {
  if (values == nullptr && count != 0)
    throw std::invalid_argument{"berth: the values for an array are a null pointer."};
  using object = std::remove_cv_t<T>;
  return detail::own<T[], Allocator>(
      detail::make_block<object>(allocator, count, [&](detail::location const& where, object* first) {
        detail::build<Allocator>(where, first, count, detail::from_values<object, U>{where, values});
      }));
}

// The shared forms keep their reference count in ordinary host memory.

template <class T, class Allocator, class... Arguments>
std::shared_ptr<T> allocate_shared(Allocator const& allocator, Arguments&&... arguments) {
  return berth::allocate_unique<T>(allocator, std::forward<Arguments>(arguments)...);
}

template <class T, class Allocator>
shared_array<T> allocate_shared_array(Allocator const& allocator, std::size_t count) {
  return berth::allocate_unique_array<T>(allocator, count);
}

template <class T, class Allocator>
shared_array<T> allocate_shared_array(Allocator const& allocator, std::size_t count,
                                      detail::exactly<T> const& value) {
  return berth::allocate_unique_array<T>(allocator, count, value);
}

template <class T, class Allocator, class U, detail::if_converts<T, U> = 0>
shared_array<T> allocate_shared_array(Allocator const& allocator, std::size_t count, U const* values) {
  return berth::allocate_unique_array<T>(allocator, count, values);
}

template <class T, class... Arguments>
device_unique_ptr<T> make_device_unique(Arguments&&... arguments) {
  return berth::allocate_unique<T>(device_allocator<std::byte>{}, std::forward<Arguments>(arguments)...);
}

template <class T, class... Arguments>
std::shared_ptr<T> make_device_shared(Arguments&&... arguments) {
  return berth::make_device_unique<T>(std::forward<Arguments>(arguments)...);
}

/// A share of the same object, as one of its bases. std::shared_ptr's own conversion to a virtual base reads the
/// object on the host, so for an object that a device built, use this. It waits for the device in that case.
template <class Base, class Derived>
std::shared_ptr<Base> device_pointer_cast(std::shared_ptr<Derived> const& owner) {
  detail::location where;
  if (detail::is_virtual_base<Base, Derived> && owner != nullptr && has_device()) {
    detail::check(berth_kind_wait(BERTH_KIND_CUDA));  // Its construction may be queued.
    where.kind = memory_kind::cuda;
  }
  return {owner, detail::upcast<Base>(owner.get(), where)};
}

}  // namespace BERTH_KERNEL_NAMESPACE
}  // namespace berth
