#pragma once

#include <berth/device_allocator.hpp>
#include <berth/managed_allocator.hpp>
#include <berth/pinned_allocator.hpp>
#include <berth/stream_ordered.hpp>

#include <thrust/execution_policy.h>
#include <thrust/pair.h>

#include <cstddef>
#include <type_traits>

namespace berth {

/// A Thrust policy that runs on the allocator's stream, and takes its temporaries from the allocator.
template <class Allocator, bool Waits>
class execution_policy : public thrust::device_execution_policy<execution_policy<Allocator, Waits>> {
 public:
  explicit execution_policy(Allocator const& allocator)
      : allocator_(allocator), stream_(detail::stream_of(allocator)) {}

  friend BERTH_HOST_DEVICE cudaStream_t get_stream(execution_policy const& policy) { return policy.stream_; }
  friend BERTH_HOST_DEVICE bool must_perform_optional_stream_synchronization(execution_policy const& /*policy*/) {
    return Waits;
  }

  template <class T>
  detail::rebound<Allocator, T> allocator() const noexcept {
    return detail::rebound_for_raw_memory<T>(allocator_);
  }

 private:
  Allocator allocator_;
  cudaStream_t stream_;
};

/// Thrust's hooks for temporary storage.
template <class T, class Allocator, bool Waits>
thrust::pair<T*, std::ptrdiff_t> get_temporary_buffer(execution_policy<Allocator, Waits>& policy,
                                                      std::ptrdiff_t count) {
  return {detail::raw(policy.template allocator<T>().allocate(static_cast<std::size_t>(count))), count};
}

template <class Pointer, class Allocator, bool Waits>
void return_temporary_buffer(execution_policy<Allocator, Waits>& policy, Pointer block, std::ptrdiff_t count) {
  auto allocator = policy.template allocator<std::remove_pointer_t<decltype(detail::raw(block))>>();
  using pointer = typename std::allocator_traits<decltype(allocator)>::pointer;
  allocator.deallocate(pointer(detail::raw(block)), static_cast<std::size_t>(count));
}

namespace detail {
inline namespace BERTH_SYSTEM_NAMESPACE {

template <class Memory>
using allocator_of = std::conditional_t<
    std::is_same_v<Memory, pinned_memory>, pinned_allocator<std::byte>,
    std::conditional_t<Memory::host_accessible, managed_allocator<std::byte>, device_allocator<std::byte>>>;

template <bool Waits>
struct policy_maker {
  using on_stream = stream_ordered<device_allocator<std::byte>>;

  execution_policy<on_stream, Waits> operator()(cudaStream_t stream) const { return (*this)(on_stream{stream}); }

  /// The same, as Thrust spells it.
  execution_policy<on_stream, Waits> on(cudaStream_t stream) const { return (*this)(stream); }

  template <class Memory>
  execution_policy<stream_ordered<allocator_of<Memory>>, Waits> operator()(cudaStream_t stream,
                                                                           basic_pool<Memory> const& pool) const {
    return (*this)(stream_ordered<allocator_of<Memory>>{stream, pool});
  }

  template <class Allocator, class = typename Allocator::value_type>
  execution_policy<Allocator, Waits> operator()(Allocator const& allocator) const {
    return execution_policy<Allocator, Waits>{allocator};
  }
};

}  // namespace BERTH_SYSTEM_NAMESPACE
}  // namespace detail

inline namespace BERTH_SYSTEM_NAMESPACE {

/// par.on(stream), par(stream), par(stream, pool) or par(allocator). Algorithms wait for the stream, as with
/// Thrust's own par.
inline constexpr detail::policy_maker<true> par{};

/// The same, but algorithms wait only where they must return a result to the host.
inline constexpr detail::policy_maker<false> par_nosync{};

}  // namespace BERTH_SYSTEM_NAMESPACE
}  // namespace berth
