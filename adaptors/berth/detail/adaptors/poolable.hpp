#pragma once

#include <berth/basic_pool.hpp>
#include <berth/detail/allocators/gpu_vector.hpp>
#include <berth/detail/allocators/waiting_resource.hpp>

namespace berth::detail {

template <class Resource>
struct memory_of_resource {};
template <class Memory>
struct memory_of_resource<waiting_resource<Memory>> {
  using type = Memory;
};

template <class A>
using memory_probe = typename memory_of_resource<typename A::berth_resource>::type;

template <class A>
using tracked_probe = typename A::berth_is_tracked;

/// The memory of an allocator that pooled<> or stream_ordered<> is to serve from a pool.
template <class A, bool = detects<memory_probe, A> && !detects<tracked_probe, A>>
struct poolable {
  using memory = memory_probe<A>;
};

template <class A>
struct poolable<A, false> {
  static_assert(
      never<A>,
      "berth::pooled<A> and berth::stream_ordered<A> need A to be pinned_allocator, managed_allocator or "
      "device_allocator, perhaps inside uninitialized<> or on_device<>. Use one of the two, not both, and put "
      "tracked<> outside it. For a stream with any_allocator, use memory_kind::cuda_async.");
  using memory = pinned_memory;
};

}  // namespace berth::detail
