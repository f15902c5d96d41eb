#pragma once

#include <berth/detail/owners/kernels.hpp>
#include <berth/detail/owners/transfer.hpp>
#include <berth/device_allocator.hpp>

#include <cstring>
#include <memory>
#include <stdexcept>
#include <tuple>
#include <type_traits>
#include <utility>

// The ways to build objects. Each has on_host(first, count) and, for a device, by_kernel or by_copy(location,
// first, count).

namespace berth::detail {

template <class T, class... Arguments>
void construct_in_place(T* place, Arguments&&... arguments) {
  if constexpr (std::is_constructible_v<T, Arguments...>) {
    ::new (static_cast<void*>(place)) T(std::forward<Arguments>(arguments)...);
  } else {
    ::new (static_cast<void*>(place)) T{std::forward<Arguments>(arguments)...};
  }
}

/// Calls build(place, index) for each element. If one throws, those before it are destroyed.
template <class T, class Build>
void build_each(T* first, std::size_t count, Build build) {
  std::size_t built = 0;
  try {
    for (; built < count; ++built) build(first + built, built);
  } catch (...) {
    while (built > 0) first[--built].~T();
    throw;
  }
}

inline namespace BERTH_KERNEL_NAMESPACE {

/// Each element from the same arguments. They are forwarded only if `Once`.
template <class T, bool Once, class... Arguments>
struct from_arguments {
  std::tuple<Arguments&&...> arguments;

  void on_host(T* first, std::size_t count) {
    build_each(first, count, [this](T* place, std::size_t /*index*/) {
      if constexpr (Once) {
        std::apply([place](auto&&... each) { construct_in_place(place, std::forward<decltype(each)>(each)...); },
                   std::move(arguments));
      } else {
        std::apply([place](auto const&... each) { construct_in_place(place, each...); }, arguments);
      }
    });
  }

  void by_copy(location const& where, T* first, std::size_t count) {
    upload(where, first, count,
           [this](T* buffer, std::size_t /*offset*/, std::size_t piece) { on_host(buffer, piece); });
  }

#if BERTH_HAS_KERNELS
  void by_kernel(location const& where, T* first, std::size_t count) {
    static_assert(
        (!std::is_array_v<std::remove_reference_t<Arguments>> && ...),
        "An array or string literal would reach the device as a pointer to host memory. Put it in a struct.");
    std::apply(
        [&](auto const&... each) {
          launch(construct_kernel<T, std::decay_t<Arguments>...>, where.stream, first, count, each...);
        },
        arguments);
  }
#endif
};

/// Each element from the value at the same index, wherever the values are.
template <class T, class U>
struct from_values {
  location const& home;
  U const* values;
  memory_kind kind = kind_of(values);

  void on_host(T* first, std::size_t count) const {
    std::size_t built = 0;
    try {
      download(home, kind, values, count, [&](U const* piece, std::size_t offset, std::size_t size) {
        convert(first + offset, piece, size);
        built += size;
      });
    } catch (...) {
      while (built > 0) first[--built].~T();
      throw;
    }
  }

  void by_copy(location const& where, T* first, std::size_t count) const {
    if (std::is_same_v<T, U> && where.is_cuda() && kind == memory_kind::cuda) {
      return check(berth_stream_copy(where.stream, first, values, count * sizeof(T)));
    }
    download(where, kind, values, count, [&](U const* piece, std::size_t offset, std::size_t size) {
      upload(where, first + offset, size,
             [piece](T* buffer, std::size_t at, std::size_t n) { convert(buffer, piece + at, n); });
    });
  }

#if BERTH_HAS_KERNELS
  void by_kernel(location const& where, T* first, std::size_t count) const {
    if (cuda_accessible(kind) && !host_accessible(kind))
      return launch(convert_kernel<T, U>, where.stream, first, count, values);
    download(where, kind, values, count, [&](U const* piece, std::size_t offset, std::size_t size) {
      for (std::size_t done = 0; done < size; done += elements_per_piece<U>) {
        std::size_t const n = std::min(elements_per_piece<U>, size - done);
        scratch const buffer{stream_ordered<pinned_allocator<U>>{where.stream}, n};
        std::memcpy(static_cast<void*>(buffer.get()), piece + done, n * sizeof(U));
        launch(convert_kernel<T, U>, where.stream, first + offset + done, n, buffer.get());
      }
    });
  }
#endif

 private:
  static void convert(T* to, U const* from, std::size_t count) {
    build_each(to, count,
               [from](T* place, std::size_t index) { ::new (static_cast<void*>(place)) T(from[index]); });
  }
};

[[noreturn]] inline void refuse_type(location const& where) {
  throw std::invalid_argument{"berth: only trivially copyable types can be built in memory of kind " +
                              std::string{name(where.kind)} +
                              (where.is_cuda() ? " from a file that nvcc does not compile." : ".")};
}

/// Builds the objects where they live.
template <class Allocator, class T, class Builder>
void build(location const& where, T* first, std::size_t count, Builder builder) {
  constexpr bool copyable = std::is_trivially_copyable_v<T>;
  static_assert(!always_on_device<Allocator> || copyable || BERTH_HAS_KERNELS,
                "This type must be constructed on the device, so this file must be compiled by nvcc.");
  // Where the kind is chosen at run time, a type that can be copied there need not have device code.
  constexpr bool by_kernel =
      BERTH_HAS_KERNELS && maybe_on_device<Allocator> && (always_on_device<Allocator> || !copyable);
  if (count == 0) return;
  if constexpr (!always_on_device<Allocator>) {
    if (where.is_host()) return builder.on_host(first, count);
    if constexpr (copyable && maybe_on_device<Allocator>) {
      if (!where.is_cuda()) return builder.by_copy(where, first, count);
    }
    if (!where.is_cuda() || !(by_kernel || copyable)) refuse_type(where);
  }
  if constexpr (maybe_on_device<Allocator> && (by_kernel || copyable)) {
    device_visit const visit{where, where.context_for(first)};
    if constexpr (by_kernel) {
      builder.by_kernel(visit.where(), first, count);
    } else {
      builder.by_copy(visit.where(), first, count);
    }
    visit.finish();
  }
}

/// Destroys the objects where they live. `owner` is the context in which a device built them.
template <class Allocator, class T>
void destroy(location const& where, [[maybe_unused]] berth_context const& owner, T* first,
             std::size_t count) noexcept {
  if constexpr (!always_on_device<Allocator>) {
    while (where.is_host() && count > 0) first[--count].~T();
  }
#if BERTH_HAS_KERNELS
  if constexpr (maybe_on_device<Allocator> && !std::is_trivially_destructible_v<T>) {
    try {
      // After a reset the objects are gone, and after main the kernel may be.
      if (!where.is_cuda() || count == 0 || !berth_context_is_usable(&owner)) return;
      // With no stream to follow, work on any stream may still be using them.
      if (!where.is_ordered) check(berth_kind_wait(BERTH_KIND_CUDA));
      device_visit const visit{where, owner};
      launch(destroy_kernel<T>, visit.where().stream, first, count);
    } catch (std::exception const&) {  // NOLINT(bugprone-empty-catch): a dead context, or a forked child.
    }
  }
#endif
}

}  // namespace BERTH_KERNEL_NAMESPACE
}  // namespace berth::detail
