#pragma once

#include <berth/detail/adaptors/poolable.hpp>
#include <berth/detail/adaptors/skips_construction.hpp>
#include <berth/detail/interface/bound_stream.hpp>
#include <berth/device_pool.hpp>
#include <berth/managed_pool.hpp>
#include <berth/pinned_pool.hpp>

#include <cstddef>
#include <type_traits>

namespace berth {
namespace detail {

template <class Memory>
class stream_resource {
 public:
  using memory = Memory;

  /// With the default pool of the stream's device.
  explicit stream_resource(cudaStream_t stream)
      : stream_(stream, Memory::kind), pool_(stream_.default_pool(Memory::kind)) {
    check(berth_pool_admit_peers(pool_.get()));
  }
  stream_resource(cudaStream_t stream, pool_reference const& pool) : stream_(stream, Memory::kind), pool_(pool) {
    check(berth_pool_admit_peers(pool_.get()));
  }

  void* obtain(std::size_t bytes, std::size_t alignment) const {
    return checked_block(berth_allocate_on(pool_.get(), stream_.get(), bytes, alignment), bytes);
  }
  void give_back(void* block, std::size_t bytes, std::size_t /*alignment*/) const noexcept {
    berth_deallocate_on(pool_.get(), stream_.get(), block, bytes);
  }
  bool same_as(stream_resource const& other) const noexcept {
    return pool_.get() == other.pool_.get() && stream_ == other.stream_;
  }

  static constexpr bool is_stream_ordered() noexcept { return true; }
  bound_stream const& bound() const noexcept { return stream_; }
  pool_reference const& shared_pool() const noexcept { return pool_; }

 private:
  bound_stream stream_;
  pool_reference pool_;
};

}  // namespace detail

/// A's memory from a pool, in the order of one stream. A free returns at once. As with cudaFreeAsync, work on other
/// streams must be ordered before it; see order_after. The stream must outlive the containers that name it.
template <class A, class Pointers = detail::pointers_of<A>>
class stream_ordered
    : public detail::basic_allocator<typename A::value_type, Pointers,
                                     detail::stream_resource<typename detail::poolable<A>::memory>>,
      public detail::runs_on_stream<stream_ordered<A, Pointers>, Pointers>,
      public detail::construction_of<A> {
  using base = typename stream_ordered::basic_allocator;

 public:
  using pool_type = basic_pool<typename detail::poolable<A>::memory>;

  template <class U>
  struct rebind {
    using other = stream_ordered<detail::rebound<A, U>>;
  };

  /// On the default stream.
  stream_ordered() : stream_ordered(cudaStream_t{}) {}
  explicit stream_ordered(cudaStream_t stream) : base(typename base::berth_resource{stream}) {}
  stream_ordered(cudaStream_t stream, pool_type const& pool)
      : base({stream, detail::pool_access::reference(pool)}) {}

  /// Lets a container be given a stream in place of its allocator. A literal 0 stays a number.
  template <class Stream, std::enable_if_t<std::is_same_v<Stream, cudaStream_t>, int> = 0>
  stream_ordered(Stream stream) : base(typename base::berth_resource{stream}) {}

  template <class B, std::enable_if_t<std::is_same_v<detail::rebound<B, typename A::value_type>, A>, int> = 0>
  stream_ordered(stream_ordered<B, Pointers> const& other) noexcept : base(other.resource()) {}

  cudaStream_t stream() const noexcept { return this->bound().named(); }
  pool_type pool() const noexcept { return detail::pool_access::wrap<pool_type>(this->shared_pool()); }
};

}  // namespace berth
