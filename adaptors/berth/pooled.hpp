#pragma once

#include <berth/detail/adaptors/poolable.hpp>
#include <berth/detail/adaptors/skips_construction.hpp>
#include <berth/device_pool.hpp>
#include <berth/managed_pool.hpp>
#include <berth/pinned_pool.hpp>

#include <cstddef>
#include <type_traits>

namespace berth {

enum class memory_kind;
template <class T>
class any_allocator;

namespace detail {

template <class Memory>
class pooled_resource {
 public:
  using memory = Memory;

  explicit pooled_resource(pool_reference const& pool) : pool_(pool) { check(berth_pool_admit_peers(pool_.get())); }

  void* obtain(std::size_t bytes, std::size_t alignment) const {
    return checked_block(berth_allocate(pool_.get(), bytes, alignment), bytes);
  }
  void give_back(void* block, std::size_t bytes, std::size_t /*alignment*/) const noexcept {
    berth_deallocate(pool_.get(), block, bytes);
  }
  bool same_as(pooled_resource const& other) const noexcept { return pool_.get() == other.pool_.get(); }

  pool_reference const& shared_pool() const noexcept { return pool_; }

 private:
  pool_reference pool_;
};

}  // namespace detail

/// A's memory from a pool. A free returns at once, with no CUDA call; the block is handed out again only after all
/// device work queued before the free has finished, on any stream. A background thread sees to that.
template <class A, class Pointers = detail::pointers_of<A>>
class pooled : public detail::basic_allocator<typename A::value_type, Pointers,
                                              detail::pooled_resource<typename detail::poolable<A>::memory>>,
               public detail::construction_of<A> {
  using base = typename pooled::basic_allocator;

 public:
  using pool_type = basic_pool<typename detail::poolable<A>::memory>;

  template <class U>
  struct rebind {
    using other = pooled<detail::rebound<A, U>>;
  };

  pooled() : pooled(pool_type::get_default()) {}
  pooled(pool_type const& pool) : base(typename base::berth_resource{detail::pool_access::reference(pool)}) {}
  template <class B, std::enable_if_t<std::is_same_v<detail::rebound<B, typename A::value_type>, A>, int> = 0>
  pooled(pooled<B, Pointers> const& other) noexcept : base(other.resource()) {}

  pool_type pool() const noexcept { return detail::pool_access::wrap<pool_type>(this->shared_pool()); }
};

/// Memory of any kind from that kind's default pool, with the same promise, through its runtime's own way to wait.
template <class T>
class pooled<any_allocator<T>, detail::foreign_pointers> : public any_allocator<T> {
 public:
  template <class U>
  struct rebind {
    using other = pooled<any_allocator<U>>;
  };

  pooled(memory_kind kind, cudaStream_t stream = nullptr)
      : any_allocator<T>(typename any_allocator<T>::berth_resource{kind, stream, true}) {}
  explicit pooled(any_allocator<T> const& unpooled) : pooled(unpooled.kind(), unpooled.stream()) {}
  template <class U>
  pooled(pooled<any_allocator<U>> const& other) noexcept
      : any_allocator<T>(static_cast<any_allocator<U> const&>(other)) {}
};

}  // namespace berth
