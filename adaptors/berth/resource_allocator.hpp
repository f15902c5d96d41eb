#pragma once

#include <berth/detail/allocators/gpu_vector.hpp>
#include <berth/memory_resource.hpp>

#include <thrust/device_ptr.h>

#include <cstddef>
#include <optional>
#include <type_traits>

namespace berth {

namespace detail {

template <class R>
using sync_names_probe = decltype(std::declval<R&>().allocate_sync(std::size_t{}, std::size_t{}));
template <class R>
using stream_names_probe =
    decltype(std::declval<R&>().allocate(std::declval<::cuda::stream_ref>(), std::size_t{}, std::size_t{}));
template <class R>
using async_names_probe =
    decltype(std::declval<R&>().allocate_async(std::size_t{}, std::size_t{}, std::declval<::cuda::stream_ref>()));

template <class R, class Property>
using property_probe = decltype(get_property(std::declval<R const&>(), Property{}));
template <class R, class Property>
inline constexpr bool has_property = detects<property_probe, R, Property>;

/// Calls a cuda::mr resource by the names of CCCL 3.1 and later, or else by the earlier ones.
template <class Held>
class borrowed_resource {
  using R = std::remove_pointer_t<Held>;

 public:
  static constexpr bool host_accessible = has_property<R, ::cuda::mr::host_accessible>;
  static constexpr bool takes_streams = detects<stream_names_probe, R> || detects<async_names_probe, R>;
  using pointers = std::conditional_t<
      !host_accessible, device_pointers,
      std::conditional_t<has_property<R, ::cuda::mr::device_accessible>, raw_pointers, foreign_pointers>>;

  borrowed_resource(Held const& held, std::optional<cudaStream_t> stream) : held_(held), stream_(stream) {}
  // NOLINTBEGIN(modernize-use-equals-default): nvcc would warn of the defaults.
  BERTH_HOST_ONLY_IN_PRACTICE borrowed_resource(borrowed_resource const& other) noexcept
      : held_(other.held_), stream_(other.stream_) {}
  BERTH_HOST_ONLY_IN_PRACTICE borrowed_resource& operator=(borrowed_resource const& other) noexcept {
    if (this == &other) return *this;
    held_ = other.held_;
    stream_ = other.stream_;
    return *this;
  }
  BERTH_HOST_ONLY_IN_PRACTICE ~borrowed_resource() {}
  // NOLINTEND(modernize-use-equals-default)

  void* obtain(std::size_t bytes, std::size_t alignment) {
    if (bytes == 0) return nullptr;
    if (bytes > PTRDIFF_MAX) throw out_of_memory{"berth: cannot allocate more memory than any machine has.", bytes};
    alignment = at_least_as_cuda(alignment);
    if constexpr (takes_streams) {
      if (stream_) return obtain_on(*stream_, bytes, alignment);
    }
    if constexpr (detects<sync_names_probe, R>) {
      return target().allocate_sync(bytes, alignment);
    } else {
      return target().allocate(bytes, alignment);
    }
  }

  void give_back(void* block, std::size_t bytes, std::size_t alignment) noexcept {
    if (block == nullptr) return;
    alignment = at_least_as_cuda(alignment);
    if constexpr (detects<stream_names_probe, R>) {
      if (stream_) return target().deallocate(::cuda::stream_ref{stream()}, block, bytes, alignment);
    } else if constexpr (takes_streams) {
      if (stream_) return target().deallocate_async(block, bytes, alignment, ::cuda::stream_ref{stream()});
    }
    if constexpr (detects<sync_names_probe, R>) {
      target().deallocate_sync(block, bytes, alignment);
    } else {
      target().deallocate(block, bytes, alignment);
    }
  }

  bool same_as(borrowed_resource const& other) const noexcept {
    return held_ == other.held_ && stream_ == other.stream_;
  }
  bool is_stream_ordered() const noexcept { return stream_.has_value(); }
  cudaStream_t stream() const noexcept { return stream_.value_or(nullptr); }

 private:
  /// What cudaMalloc promises. RMM's resources give no more.
  static std::size_t at_least_as_cuda(std::size_t alignment) noexcept { return alignment > 256 ? alignment : 256; }

  void* obtain_on(cudaStream_t stream, std::size_t bytes, std::size_t alignment) {
    void* block = nullptr;
    if constexpr (detects<stream_names_probe, R>) {
      block = target().allocate(::cuda::stream_ref{stream}, bytes, alignment);
    } else {
      block = target().allocate_async(bytes, alignment, ::cuda::stream_ref{stream});
    }
    try {
      // The block is ready only in the stream's order, but a container writes to it at once.
      if (host_accessible) check(berth_stream_wait(stream));
    } catch (...) {
      give_back(block, bytes, alignment);
      throw;
    }
    return block;
  }

  R& target() noexcept {
    if constexpr (std::is_pointer_v<Held>) {
      return *held_;
    } else {
      return held_;
    }
  }

  Held held_;
  std::optional<cudaStream_t> stream_;
};

template <class T, class Held>
struct resource_of;

}  // namespace detail

template <class Pair, class Pointers>
class basic_resource_allocator;

/// Any cuda::mr or RMM resource as a container's allocator. `Resource` is copied, so name a pointer or a
/// resource_ref for one that must not be. Whether a freed block is safe from running work is up to the resource.
template <class T, class Resource>
using resource_allocator = basic_resource_allocator<detail::resource_of<T, Resource>,
                                                    typename detail::borrowed_resource<Resource>::pointers>;

template <class T, class Resource, class Pointers>
class basic_resource_allocator<detail::resource_of<T, Resource>, Pointers>
    : public detail::basic_allocator<T, Pointers, detail::borrowed_resource<Resource>>,
      public detail::runs_on_stream<basic_resource_allocator<detail::resource_of<T, Resource>, Pointers>,
                                    Pointers> {
  using base = typename basic_resource_allocator::basic_allocator;

 public:
  template <class U>
  struct rebind {
    using other = resource_allocator<U, Resource>;
  };

  /// Uses the resource's synchronous calls.
  explicit basic_resource_allocator(Resource const& resource) : base({resource, std::nullopt}) {}
  /// Uses its stream-ordered calls. For memory that the host can touch, each allocation then waits for the stream.
  basic_resource_allocator(Resource const& resource, cudaStream_t stream) : base({resource, stream}) {
    static_assert(base::berth_resource::takes_streams,
                  "This resource has no stream-ordered calls. Leave the stream out.");
  }
  template <class U>
  basic_resource_allocator(
      basic_resource_allocator<detail::resource_of<U, Resource>, Pointers> const& other) noexcept
      : base(other.resource()) {}

  cudaStream_t stream() const noexcept { return this->resource().stream(); }
};

}  // namespace berth
