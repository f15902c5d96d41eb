#pragma once

#include <berth/detail/allocators/pointers.hpp>
#include <berth/device_pool.hpp>
#include <berth/managed_pool.hpp>
#include <berth/pinned_pool.hpp>

#include <thrust/device_ptr.h>
#include <thrust/mr/memory_resource.h>

#include <cstddef>
#include <type_traits>

namespace berth {

/// A pool as a thrust::mr resource, with the safety of pooled<>. Thrust demands a base class, so the pool itself
/// cannot be one without every user of it including Thrust.
template <class Pool,
          class Pointer = std::conditional_t<std::is_same_v<Pool, device_pool>, thrust::device_ptr<void>, void*>>
class thrust_resource final : public thrust::mr::memory_resource<Pointer> {
 public:
  thrust_resource() : pool_(Pool::get_default()) {}
  explicit thrust_resource(Pool const& pool) noexcept : pool_(pool) {}

  Pointer do_allocate(std::size_t bytes, std::size_t alignment) override {
    return Pointer(pool_.allocate_sync(bytes, alignment));
  }
  void do_deallocate(Pointer block, std::size_t bytes, std::size_t alignment) noexcept override {
    pool_.deallocate_sync(detail::raw(block), bytes, alignment);
  }

  Pool pool() const noexcept { return pool_; }

 private:
  Pool pool_;
};

}  // namespace berth
