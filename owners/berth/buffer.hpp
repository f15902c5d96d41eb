#pragma once

#include <berth/detail/owners/buffer_storage.hpp>
#include <berth/order_after.hpp>

#include <cstddef>
#include <functional>
#include <initializer_list>
#include <iterator>
#include <stdexcept>
#include <type_traits>

namespace berth {
namespace detail {

template <class Range>
using element_of = std::remove_pointer_t<decltype(raw(std::data(std::declval<Range&>())))>;

/// Accepts a contiguous range of T, in any memory.
template <class Range, class T>
using if_range_of = std::enable_if_t<std::is_same_v<std::remove_const_t<element_of<Range>>, T>,
                                     decltype(std::size(std::declval<Range&>()))>;

template <class Range>
using range_stream_probe = decltype(cudaStream_t{std::declval<Range const&>().get_allocator().stream()});

template <class Allocator>
using bound_stream_probe =
    decltype(std::declval<Allocator const&>().resource().shared_pool(), std::declval<Allocator const&>().stream());

/// What a span's own constructors see of a buffer.
template <class Iterator, class Pointer>
struct range_like {
  Iterator begin() const;
  Iterator end() const;
  Pointer data() const;
  std::size_t size() const;
};

}  // namespace detail

/// A resizable array whose work is all queued on the stream of A, a stream_ordered allocator. New elements are left
/// unwritten. A call that fails for its size, or cannot grow, leaves the buffer as it was. The stream must outlive
/// it.
template <class T, class A>
class buffer {
  static_assert(std::is_trivially_copyable_v<T>, "berth: a buffer's elements must be trivially copyable.");
  static_assert(std::is_same_v<typename A::value_type, T>, "berth: a buffer's allocator must be for its elements.");
  static_assert(detail::detects<detail::bound_stream_probe, A>,
                "berth: a buffer needs an allocator with a stream. Write stream_ordered<A>.");

  template <class Span, class Iterator, class Pointer>
  using if_needed_by = std::enable_if_t<std::is_constructible_v<Span, Pointer, std::size_t> &&
                                        !std::is_constructible_v<Span, detail::range_like<Iterator, Pointer>&>>;

 public:
  using value_type = T;
  using allocator_type = A;
  using size_type = std::size_t;
  using iterator = typename std::allocator_traits<A>::pointer;
  using const_iterator = typename std::allocator_traits<A>::const_pointer;

  /// Wherever an allocator is taken, so is a cudaStream_t.
  buffer() : buffer(A{}) {}
  explicit buffer(A const& allocator) noexcept : storage_(allocator) {}
  explicit buffer(size_type count, A const& allocator = A{}) : storage_(allocator) { resize(count); }
  template <class Range, class = detail::if_range_of<Range const, T>>
  buffer(Range const& source, A const& allocator) : storage_(allocator) {
    assign(source);
  }

  buffer(buffer&& other) noexcept : storage_(std::move(other.storage_)), size_(std::exchange(other.size_, 0)) {}
  buffer& operator=(buffer&& other) noexcept {
    storage_ = std::move(other.storage_);
    size_ = std::exchange(other.size_, 0);
    return *this;
  }

  T* data() noexcept { return storage_.data(); }
  T const* data() const noexcept { return storage_.data(); }
  iterator begin() noexcept { return iterator(data()); }
  iterator end() noexcept { return iterator(data() + size_); }
  const_iterator begin() const noexcept { return const_iterator(data()); }
  const_iterator end() const noexcept { return const_iterator(data() + size_); }
  size_type size() const noexcept { return size_; }
  bool empty() const noexcept { return size_ == 0; }
  size_type capacity() const noexcept { return storage_.capacity(); }
  size_type max_size() const noexcept { return storage_.allocator().max_size(); }
  A get_allocator() const noexcept { return storage_.allocator(); }
  cudaStream_t stream() const noexcept { return storage_.allocator().stream(); }

  /// To std::span and cuda::std::span.
  template <template <class, std::size_t> class Span, class U,
            class = if_needed_by<Span<U, SIZE_MAX>, iterator, T*>>
  operator Span<U, SIZE_MAX>() & noexcept {
    return {data(), size_};
  }
  template <template <class, std::size_t> class Span, class U,
            class = if_needed_by<Span<U, SIZE_MAX>, const_iterator, T const*>>
  operator Span<U, SIZE_MAX>() const& noexcept {
    return {data(), size_};
  }

  /// Keeps the elements that fit. Growth may move data(), but copies nothing large in device memory.
  void resize(size_type count) {
    storage_.grow(count, size_, true);
    size_ = count;
  }
  void clear() noexcept { size_ = 0; }
  void reserve(size_type count) { storage_.grow(count, size_, false); }

  /// From now on data() stays put up to this size. In device memory that takes addresses, and at most one page.
  void reserve_addresses(size_type count) { storage_.promise(count, size_); }

  /// Gives spare capacity back to the pool, and ends what reserve_addresses promised.
  void shrink_to_fit() { storage_.shrink(size_); }

  /// A pageable source may change as soon as the call returns. Any other must stay until the stream has read it.
  template <class Range, class = detail::if_range_of<Range const, T>>
  void assign(Range const& source) {
    write_at(0, source);
  }
  void assign(std::initializer_list<T> values) { write_at(0, values); }

  template <class Range, class = detail::if_range_of<Range const, T>>
  void append(Range const& source) {
    write_at(size_, source);
  }
  void append(std::initializer_list<T> values) { write_at(size_, values); }

  /// The target must have this size. Only a pageable one is waited for, and is complete when the call returns.
  template <class Range, class = detail::if_range_of<Range, T>>
  void copy_to(Range&& target) const {
    if (std::size(target) != size_)
      throw std::invalid_argument{"berth: copy_to needs a target of the buffer's size."};
    copy_with(target, detail::raw(std::data(target)), data(), size_);
  }

 private:
  template <class Range>
  void write_at(size_type place, Range const& source) {
    T const* const from = detail::raw(std::data(source));
    size_type const count = std::size(source);
    if (count > max_size() - place) throw std::length_error{"berth: a buffer cannot have so many elements."};
    if (count != 0 && !std::less<T const*>{}(from, data()) && std::less<T const*>{}(from, data() + capacity())) {
      // The source is part of this buffer, and could be moved or overwritten.
      buffer apart(count, get_allocator());
      copy_with(apart, apart.data(), from, count);
      return write_at<buffer>(place, apart);
    }
    storage_.grow(place + count, size_, place != 0);
    copy_with(source, data() + place, from, count);
    size_ = place + count;
  }

  /// If the other container has a stream of its own, the copy is in the order of both.
  template <class Range>
  void copy_with([[maybe_unused]] Range const& other, T* to, T const* from, size_type count) const {
    if (count == 0) return;
    cudaStream_t others = stream();
    if constexpr (detail::detects<detail::range_stream_probe, Range>) others = other.get_allocator().stream();
    if (others != stream()) order_after(stream(), others);
    detail::check(berth_stream_transfer(stream(), to, from, count * sizeof(T)));
    if (others != stream()) order_after(others, stream());
  }

  // Invariant: size_ <= storage_.capacity().
  detail::buffer_storage<A> storage_;
  size_type size_ = 0;
};

}  // namespace berth
