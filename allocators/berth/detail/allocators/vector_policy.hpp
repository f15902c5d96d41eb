#pragma once

#include <berth/detail/allocators/pointers.hpp>
#include <berth/detail/interface/attributes.hpp>
#include <berth/detail/interface/calls.hpp>

#include <type_traits>
#include <utility>

#if BERTH_HAS_THRUST && (defined(__CUDACC__) || BERTH_DEVICE_IS_HOST)
#include <thrust/execution_policy.h>
#endif

namespace berth::detail {

template <class Allocator>
using stream_probe = decltype(std::declval<Allocator const&>().stream());

template <class Allocator>
using order_probe = decltype(std::declval<Allocator const&>().resource().is_stream_ordered());

/// Stream 0 for an allocator that has none.
template <class Allocator>
cudaStream_t stream_of(Allocator const& allocator) noexcept {
  if constexpr (detects<stream_probe, Allocator>) {
    return allocator.stream();
  } else {
    return nullptr;
  }
}

template <class Allocator>
using uninitialized_probe = typename Allocator::berth_leaves_uninitialized;

template <class T>
inline constexpr bool needs_no_construction =
    std::is_trivially_default_constructible_v<T> && std::is_trivially_destructible_v<T>;

#if BERTH_HAS_THRUST

/// The system on which a Thrust vector builds its elements. The hooks here are undocumented; tests guard each one.
/// It is a template only so that Thrust need not be included until a vector uses it.
template <class Pointers>
class vector_policy : public THRUST_NS_QUALIFIER::device_execution_policy<vector_policy<Pointers>> {
  using device_tag = typename THRUST_NS_QUALIFIER::device_execution_policy<vector_policy>::tag_type;

 public:
  vector_policy() = default;
  BERTH_HOST_DEVICE explicit vector_policy(cudaStream_t stream) noexcept : stream_(stream) {}
  /// Without this conversion, Thrust assigns to new elements where it should copy-construct them.
  BERTH_HOST_DEVICE vector_policy(device_tag /*any*/) noexcept {}

  friend BERTH_HOST_DEVICE cudaStream_t get_stream(vector_policy const& policy) { return policy.stream_; }

  /// Without this, copies from one block to another run on the default stream.
  friend BERTH_HOST_DEVICE vector_policy& select_system(device_tag& /*from*/, vector_policy& to) { return to; }

  /// Replaces the kernel that would construct trivial elements through uninitialized<>. The wait stays, because
  /// Thrust goes on to touch the elements from the default stream.
  template <class Iterator, class Size, template <class> class Construct, class Allocator,
            std::enable_if_t<detects<uninitialized_probe, Allocator> &&
                                 needs_no_construction<typename Allocator::value_type>,
                             int> = 0>
  friend BERTH_HOST_DEVICE Iterator for_each_n([[maybe_unused]] vector_policy& policy, Iterator first, Size count,
                                               Construct<Allocator> /*construct*/) {
#if !defined(__CUDA_ARCH__) && !BERTH_DEVICE_IS_HOST
    if (detects<stream_probe, Allocator>) check(berth_stream_wait(policy.stream_));
#endif
    return first + count;
  }

 private:
  cudaStream_t stream_ = nullptr;
};

#endif

/// Gives `Allocator` the system() through which Thrust finds its stream.
template <class Allocator, class Pointers>
struct runs_on_stream {};

#if BERTH_HAS_THRUST
template <class Allocator>
struct runs_on_stream<Allocator, device_pointers> {
  /// Thrust wants a reference, and uses it at once. A member would make every user of the allocator include Thrust.
  BERTH_HOST_DEVICE vector_policy<device_pointers>& system() {
#ifdef __CUDA_ARCH__
    __builtin_unreachable();  // Vectors live on the host.
#else
    using policy =
        vector_policy<std::conditional_t<never<Allocator>, void, device_pointers>>;  // Completed only now.
    thread_local policy current;
    return current = policy{stream_of(static_cast<Allocator const&>(*this))};
#endif
  }
};
#endif

}  // namespace berth::detail
