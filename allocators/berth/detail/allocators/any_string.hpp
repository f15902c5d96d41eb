#pragma once

#include <berth/detail/allocators/basic_allocator.hpp>

#include <string>

// A string neither rebinds its allocator nor constructs through it, so an any_allocator cannot tell that it serves
// one. These specialisations tell it, and it then refuses memory that the host cannot touch.

namespace berth {

template <class T>
class any_allocator;

namespace detail {

template <class A>
class string_allocator : public A {
 public:
  template <class U>
  struct rebind {
    using other = string_allocator<rebound<A, U>>;
  };

  /// From whatever an A can be made from, such as a memory_kind.
  template <class From, std::enable_if_t<std::is_convertible_v<From const&, A>, int> = 0>
  string_allocator(From const& from) : A(from) {
    this->serve_container(true);
  }

  string_allocator select_on_container_copy_construction() const noexcept { return *this; }
};

template <class Character, class Traits, class A>
using any_string = std::basic_string<Character, Traits, string_allocator<A>>;

}  // namespace detail
}  // namespace berth

/// Follows a template head that declares Character and Traits.
#define BERTH_CHECK_STRING(...)                                             \
  class std::basic_string<Character, Traits, __VA_ARGS__>                   \
      : public berth::detail::any_string<Character, Traits, __VA_ARGS__> {  \
    using base = berth::detail::any_string<Character, Traits, __VA_ARGS__>; \
                                                                            \
   public:                                                                  \
    using base::base;                                                       \
    using base::operator=;                                                  \
    basic_string(base other) noexcept : base(std::move(other)) {}           \
  }

template <class Character, class Traits>
BERTH_CHECK_STRING(berth::any_allocator<Character>);

template <class Character, class Traits, template <class, class> class Adaptor>
BERTH_CHECK_STRING(Adaptor<berth::any_allocator<Character>, berth::detail::foreign_pointers>);

#undef BERTH_CHECK_STRING
