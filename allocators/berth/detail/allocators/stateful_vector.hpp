#pragma once

#include <berth/detail/allocators/vector_policy.hpp>

#include <type_traits>
#include <utility>

// Thrust's vectors run most members on the default stream, and make a default allocator for some. So those over an
// adaptor are specialised: they first wait for their own stream, and always keep their allocator.

#if BERTH_HAS_THRUST

namespace berth::detail {

/// The same allocator as a type that no specialisation here matches, to reach Thrust's own storage.
template <class A>
struct unspecialised : A {
  unspecialised() = default;
  BERTH_HOST_ONLY_IN_PRACTICE unspecialised(A const& allocator) noexcept : A(allocator) {}
};

/// A vector reaches its elements through these, and so does any other vector that copies or compares it.
template <class T, class A>
class ordered_storage : public THRUST_NS_QUALIFIER::detail::contiguous_storage<T, unspecialised<A>> {
  using base = THRUST_NS_QUALIFIER::detail::contiguous_storage<T, unspecialised<A>>;

 public:
  using allocator_type = A;

  using base::base;

  BERTH_HOST_DEVICE typename base::iterator begin() { return catch_up(), base::begin(); }
  BERTH_HOST_DEVICE typename base::const_iterator begin() const { return catch_up(), base::begin(); }
  BERTH_HOST_DEVICE typename base::reference operator[](std::size_t index) { return begin()[index]; }
  BERTH_HOST_DEVICE typename base::const_reference operator[](std::size_t index) const { return begin()[index]; }

 private:
  /// It cannot throw, as destructors come here. If the stream has failed, so will the work that follows.
  BERTH_HOST_DEVICE void catch_up() const noexcept {
#if !defined(__CUDA_ARCH__)
    if constexpr (detects<order_probe, A>) {
      if (this->size() == 0) return;
      A const allocator = this->get_allocator();
      if (allocator.resource().is_stream_ordered()) berth_stream_wait(allocator.stream());
    }
#endif
  }
};

/// Requires that Thrust's storage for A is an ordered_storage.
template <class T, class A>
class stateful_vector : public THRUST_NS_QUALIFIER::detail::vector_base<T, A> {
  using base = THRUST_NS_QUALIFIER::detail::vector_base<T, A>;

 public:
  using typename base::const_pointer;
  using typename base::pointer;
  using typename base::size_type;

  using base::base;
  using base::operator=;

  stateful_vector() = default;
  stateful_vector(stateful_vector const&) = default;
  stateful_vector(stateful_vector&& other) noexcept : base(other.get_allocator()) { this->swap(other); }
  stateful_vector& operator=(stateful_vector const&) = default;
  stateful_vector& operator=(stateful_vector&& other) noexcept {
    stateful_vector{std::move(other)}.swap(*this);
    return *this;
  }

  /// A stream converts to bool too, and must not be taken for the value.
  template <class Stream,
            std::enable_if_t<std::is_same_v<Stream, cudaStream_t> && std::is_convertible_v<Stream, A>, int> = 0>
  stateful_vector(size_type count, Stream stream) : base(count, A{stream}) {}

  /// With nothing to destroy, it need not wait.
  ~stateful_vector() {
    if constexpr (std::is_trivially_destructible_v<T>) {
      this->m_size = 0;
      this->m_storage.deallocate();
    }
  }

  /// For work on the vector's stream, so it does not wait.
  BERTH_HOST_DEVICE pointer data() { return this->m_storage.data(); }
  BERTH_HOST_DEVICE const_pointer data() const { return this->m_storage.data(); }

  void assign(size_type count, T const& value) {
    if (count > this->capacity()) return stateful_vector(count, value, this->get_allocator()).swap(*this);
    T const kept = value;  // It may be one of the elements.
    this->clear();
    this->insert(this->end(), count, kept);
  }

  template <class Iterator>
  void assign(Iterator first, Iterator last) {
    if constexpr (std::is_integral_v<Iterator>) {
      assign(static_cast<size_type>(first), static_cast<T const&>(static_cast<T>(last)));
    } else {
      base::assign(first, last);
    }
  }

  void shrink_to_fit() {
    if (this->size() != this->capacity()) base::shrink_to_fit();
  }
};

/// Iterators into device memory are for algorithms on the vector's stream, so getting one does not wait.
template <class T, class A>
class stateful_device_vector : public stateful_vector<T, A> {
  using base = stateful_vector<T, A>;
  using thrust_base = THRUST_NS_QUALIFIER::detail::vector_base<T, A>;

 public:
  using iterator = typename thrust_base::iterator;
  using const_iterator = typename thrust_base::const_iterator;
  using reverse_iterator = typename thrust_base::reverse_iterator;
  using const_reverse_iterator = typename thrust_base::const_reverse_iterator;

  using base::base;
  using base::operator=;

  BERTH_HOST_DEVICE iterator begin() { return iterator(this->data()); }
  BERTH_HOST_DEVICE iterator end() { return begin() + this->m_size; }
  BERTH_HOST_DEVICE const_iterator begin() const { return const_iterator(this->data()); }
  BERTH_HOST_DEVICE const_iterator end() const { return begin() + this->m_size; }
  BERTH_HOST_DEVICE const_iterator cbegin() const { return begin(); }
  BERTH_HOST_DEVICE const_iterator cend() const { return end(); }
  BERTH_HOST_DEVICE reverse_iterator rbegin() { return reverse_iterator(end()); }
  BERTH_HOST_DEVICE reverse_iterator rend() { return reverse_iterator(begin()); }
  BERTH_HOST_DEVICE const_reverse_iterator rbegin() const { return const_reverse_iterator(end()); }
  BERTH_HOST_DEVICE const_reverse_iterator rend() const { return const_reverse_iterator(begin()); }
  BERTH_HOST_DEVICE const_reverse_iterator crbegin() const { return rbegin(); }
  BERTH_HOST_DEVICE const_reverse_iterator crend() const { return rend(); }
};

}  // namespace berth::detail

/// Makes Thrust's `Class<T, Allocator>` the same as `Base<T, Allocator>`. Follows a template head that declares T.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define BERTH_SPECIALISE(Class, Base, ...)                                     \
  class Class<T, __VA_ARGS__> : public ::berth::detail::Base<T, __VA_ARGS__> { \
   public:                                                                     \
    using ::berth::detail::Base<T, __VA_ARGS__>::Base;                         \
    using ::berth::detail::Base<T, __VA_ARGS__>::operator=;                    \
    friend void swap(Class& a, Class& b) noexcept { a.swap(b); }               \
  }

/// The same for every adaptor with that kind of pointers.
#define BERTH_SPECIALISE_FOR_ADAPTORS(Class, Base, Pointers)         \
  template <class T, template <class, class> class Adaptor, class A> \
  BERTH_SPECIALISE(Class, Base, Adaptor<A, ::berth::detail::Pointers>)
// NOLINTEND(bugprone-macro-parentheses)

THRUST_NAMESPACE_BEGIN

namespace detail {
BERTH_SPECIALISE_FOR_ADAPTORS(contiguous_storage, ordered_storage, device_pointers);
BERTH_SPECIALISE_FOR_ADAPTORS(contiguous_storage, ordered_storage, raw_pointers);
}  // namespace detail

BERTH_SPECIALISE_FOR_ADAPTORS(device_vector, stateful_device_vector, device_pointers);
BERTH_SPECIALISE_FOR_ADAPTORS(host_vector, stateful_vector, raw_pointers);
BERTH_SPECIALISE_FOR_ADAPTORS(host_vector, stateful_vector, foreign_pointers);

THRUST_NAMESPACE_END

#endif
