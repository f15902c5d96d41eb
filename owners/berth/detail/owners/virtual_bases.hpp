#pragma once

#include <berth/detail/owners/kernels.hpp>
#include <berth/detail/owners/transfer.hpp>

#include <cstddef>
#include <stdexcept>
#include <type_traits>

// The place of a virtual base is read from the object. The host cannot do that for an object that a device built.

namespace berth::detail {

template <class Base, class Derived>
using downcast_probe = decltype(static_cast<Derived const volatile*>(std::declval<Base*>()));

template <class Base, class Derived>
inline constexpr bool is_virtual_base =
    std::is_convertible_v<Derived*, Base const volatile*> && !detects<downcast_probe, Base, Derived>;

template <class T, bool = std::is_class_v<T> && !std::is_trivially_copyable_v<T>>
struct has_virtual_base : std::false_type {};

#if !defined(__clang__) || defined(__NVCC__)  // The language has no way to list a class's bases, nor has clang.
template <class T, class... Bases>
struct any_is_virtual : std::bool_constant<(is_virtual_base<Bases, T> || ...)> {};
template <class T>
struct has_virtual_base<T, true> : any_is_virtual<T, __bases(T)...> {};
#endif

inline namespace BERTH_KERNEL_NAMESPACE {

/// Converts a pointer to an owned object. For a virtual base on a device, that takes a kernel and a wait.
template <class To, class From>
To* upcast(From* object, [[maybe_unused]] location const& where) {
  if constexpr (is_virtual_base<To, From>) {
    if (object != nullptr && !where.is_host()) {
#if BERTH_HAS_KERNELS
      device_visit const visit{where, where.context_for(object)};
      cudaStream_t stream = visit.where().stream;
      bool is_capturing = false;
      check(berth_stream_is_capturing(stream, &is_capturing));
      if (is_capturing) throw std::invalid_argument{"berth: cannot find a virtual base during a capture."};
      scratch const result{stream_ordered<pinned_allocator<To*>>{stream}, 1};
      launch(upcast_kernel<From, To>, stream, object, 1, result.get());
      check(berth_stream_wait(stream));
      return *result.get();
#else
      throw std::invalid_argument{"berth: finding a virtual base on the device needs a file that nvcc compiles."};
#endif
    }
  }
  return object;
}

}  // namespace BERTH_KERNEL_NAMESPACE

/// The `pointer` of a unique_ptr to a class with a virtual base.
/// It converts like T*, without reading the object here.
template <class T>
class careful_pointer {
 public:
  careful_pointer(std::nullptr_t = nullptr) noexcept {}
  careful_pointer(T* object, location const& where) noexcept : object_(object), where_(where) {}
  template <class U, std::enable_if_t<std::is_convertible_v<U*, T*>, int> = 0>
  careful_pointer(careful_pointer<U> const& other) : object_(other), where_(other.where_) {}

  template <class U, std::enable_if_t<std::is_convertible_v<T*, U*>, int> = 0>
  operator U*() const {
    return upcast<U>(object_, where_);
  }
  explicit operator bool() const noexcept { return object_ != nullptr; }
  T* get() const noexcept { return object_; }
  T* operator->() const noexcept { return object_; }
  T& operator*() const noexcept { return *object_; }

  friend bool operator==(careful_pointer const& a, careful_pointer const& b) noexcept {
    return a.object_ == b.object_;
  }
  friend bool operator!=(careful_pointer const& a, careful_pointer const& b) noexcept {
    return a.object_ != b.object_;
  }
  friend bool operator<(careful_pointer const& a, careful_pointer const& b) noexcept {
    return std::less<>{}(a.object_, b.object_);
  }

 private:
  template <class>
  friend class careful_pointer;

  T* object_ = nullptr;
  location where_;
};

}  // namespace berth::detail
