#pragma once

#include <berth/detail/allocators/any_resource.hpp>
#include <berth/detail/allocators/any_string.hpp>
#include <berth/detail/allocators/basic_allocator.hpp>
#include <berth/memory_kind.hpp>

#include <cstddef>
#include <type_traits>
#include <utility>

namespace berth {

/// Memory of a kind that is chosen at run time. A standard container over memory that the host cannot touch throws
/// std::invalid_argument. Containers are told by what they do: they construct elements, or rebind the allocator.
template <class T>
class any_allocator : public detail::basic_allocator<T, detail::foreign_pointers, detail::any_resource> {
  using base = typename any_allocator::basic_allocator;

 public:
  template <class U>
  struct rebind {
    using other = any_allocator<U>;
  };

  /// Throws std::invalid_argument unless available(kind). Blocks of cuda_async are in the order of `stream`.
  /// For every CUDA kind, it is the stream that copy() waits for.
  any_allocator(memory_kind kind, cudaStream_t stream = nullptr) : base({kind, stream, false}) {}

  template <class U>
  any_allocator(any_allocator<U> const& other) noexcept : base(other.resource()) {
    this->serve_container(true);
  }

  memory_kind kind() const noexcept { return this->resource().kind(); }
  cudaStream_t stream() const noexcept { return this->resource().stream(); }

  template <class U, class... Arguments>
  void construct(U* place, Arguments&&... arguments) const {
    this->resource().require_host_access();
    ::new (static_cast<void*>(const_cast<std::remove_cv_t<U>*>(place))) U(std::forward<Arguments>(arguments)...);
  }

  /// Says that this allocator serves no container, so that it may give memory that the host cannot touch.
  void allow_device_memory() noexcept { this->serve_container(false); }

 protected:
  explicit any_allocator(detail::any_resource const& resource) noexcept : base(resource) {}
};

/// A kind of memory and, if it comes from an allocator, the stream whose work comes before a copy.
struct memory_place {
  memory_kind kind;
  cudaStream_t stream = nullptr;

  memory_place(memory_kind initial_kind) noexcept : kind(initial_kind) {}
  template <class T>
  memory_place(any_allocator<T> const& allocator) noexcept : kind(allocator.kind()), stream(allocator.stream()) {}
};

/// Copies `count` elements between any two kinds, and returns once they have arrived. The ranges must not overlap.
template <class T>
void copy(memory_place from_place, T const* from, std::size_t count, memory_place to_place, T* to) {
  static_assert(std::is_trivially_copyable_v<T>,
                "berth::copy copies bytes, so it needs a trivially copyable type.");
  if (count > PTRDIFF_MAX / sizeof(T)) throw std::length_error{"berth: cannot copy more bytes than memory has."};
  detail::check(berth_copy(to, detail::to_c(to_place.kind), to_place.stream, from, detail::to_c(from_place.kind),
                           from_place.stream, count * sizeof(T)));
}

/// The same, with each kind from kind_of().
template <class T>
void copy(T const* from, std::size_t count, T* to) {
  berth::copy(kind_of(from), from, count, kind_of(to), to);
}

}  // namespace berth
