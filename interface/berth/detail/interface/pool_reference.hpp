#pragma once

#include <berth/detail/interface/attributes.hpp>
#include <berth/detail/interface/calls.hpp>

namespace berth::detail {

/// One counted reference to a pool. It is never empty, so a move copies.
class pool_reference {
 public:
  /// Takes over a reference, or a pool that needs none.
  explicit pool_reference(berth_pool* adopted) noexcept : pool_(adopted) {}

  // Thrust compiles an allocator's copies for the device too, but runs them only on the host.
  BERTH_HOST_DEVICE pool_reference(pool_reference const& other) noexcept : pool_(other.pool_) { retain(pool_); }
  BERTH_HOST_DEVICE pool_reference& operator=(pool_reference const& other) noexcept {
    if (this == &other) return *this;
    retain(other.pool_);
    release(pool_);
    pool_ = other.pool_;
    return *this;
  }
  BERTH_HOST_DEVICE ~pool_reference() { release(pool_); }

  berth_pool* get() const noexcept { return pool_; }

 private:
  BERTH_HOST_DEVICE static void retain([[maybe_unused]] berth_pool* pool) noexcept {
#ifndef __CUDA_ARCH__
    berth_pool_retain(pool);
#endif
  }
  BERTH_HOST_DEVICE static void release([[maybe_unused]] berth_pool* pool) noexcept {
#ifndef __CUDA_ARCH__
    berth_pool_release(pool);
#endif
  }

  berth_pool* pool_;
};

}  // namespace berth::detail
