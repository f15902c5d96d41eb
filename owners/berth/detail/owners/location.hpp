#pragma once

#include <berth/any_allocator.hpp>
#include <berth/detail/allocators/vector_policy.hpp>

#include <memory>
#include <type_traits>

/// Only nvcc can build objects on a device, so what it makes of a template must not be merged with what g++ makes.
#if defined(__CUDACC__) && !BERTH_DEVICE_IS_HOST
#define BERTH_HAS_KERNELS 1
#define BERTH_KERNEL_NAMESPACE with_kernels
#else
#define BERTH_HAS_KERNELS 0
#define BERTH_KERNEL_NAMESPACE without_kernels
#endif

namespace berth::detail {

template <class Allocator>
using kind_probe = decltype(std::declval<Allocator const&>().kind());

/// Whether an allocator's objects live on a device: always, never, or as its kind turns out.
template <class Allocator>
constexpr bool always_on_device = std::is_same_v<pointers_of<Allocator>, device_pointers> && !BERTH_DEVICE_IS_HOST;
template <class Allocator>
constexpr bool maybe_on_device = always_on_device<Allocator> || detects<kind_probe, Allocator>;

/// Where an owner's objects are built and destroyed.
struct location {
  memory_kind kind = memory_kind::cpp;  ///< cpp for the host, cuda for CUDA, or else a foreign kind.
  /// If so, work on the objects is queued on `stream`. Otherwise it is finished before the call returns.
  bool is_ordered = false;
  cudaStream_t stream = nullptr;

  bool is_host() const noexcept { return kind == memory_kind::cpp; }
  bool is_cuda() const noexcept { return kind == memory_kind::cuda; }

  /// The context in which to work on a block. Requires is_cuda().
  berth_context context_for(void const* block) const {
    berth_context found{};
    check(berth_context_find(is_ordered ? nullptr : block, stream, &found));
    return found;
  }
};

/// Makes a context current, in relaxed capture mode, for its own lifetime.
class device_visit {
 public:
  device_visit(location const& where, berth_context const& context)
      : where_(where),
        visit_(checked(berth_context_enter(&context, where.is_ordered ? nullptr : &where_.stream))) {}
  device_visit(device_visit const&) = delete;
  device_visit& operator=(device_visit const&) = delete;
  ~device_visit() { berth_context_leave(visit_); }

  /// With a stream to work on.
  location const& where() const noexcept { return where_; }

  /// Waits for the work, unless it is in the order of the user's stream.
  void finish() const {
    if (!where_.is_ordered) check(berth_stream_wait(where_.stream));
  }

 private:
  location where_;
  berth_context_visit* visit_;
};

template <class Allocator>
location location_of([[maybe_unused]] Allocator const& allocator) {
  location found;
  if constexpr (always_on_device<Allocator>) {
    found.kind = memory_kind::cuda;
  } else if constexpr (maybe_on_device<Allocator>) {
    memory_kind const kind = allocator.kind();
    if (!host_accessible(kind)) found.kind = kind == memory_kind::cuda_async ? memory_kind::cuda : kind;
  }
  if constexpr (detects<order_probe, Allocator>) {
    found.is_ordered = allocator.resource().is_stream_ordered();
    if (found.is_ordered) found.stream = berth_stream_resolve(stream_of(allocator));
  }
  return found;
}

}  // namespace berth::detail
