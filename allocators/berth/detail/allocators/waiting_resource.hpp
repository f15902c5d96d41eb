#pragma once

#include <berth/detail/interface/memories.hpp>
#include <berth/has_device.hpp>

#include <cstddef>

namespace berth::detail {

/// The pool behind an allocator whose frees wait. Pinned blocks come from the default pool, and all others from the
/// driver, one by one. Null if it cannot be made.
inline berth_pool* waiting_pool(berth_kind kind) noexcept {
  return kind == BERTH_KIND_CUDA_HOST ? berth_pool_default(kind, BERTH_CURRENT_DEVICE) : berth_pool_direct(kind);
}

template <class Memory>
struct waiting_resource {
  using memory = Memory;

  static void* obtain(std::size_t bytes, std::size_t alignment) {
    return checked_block(berth_allocate_waiting(checked(waiting_pool(Memory::kind)), bytes, alignment), bytes);
  }

  static void give_back(void* block, std::size_t bytes, std::size_t /*alignment*/) noexcept {
    if (block != nullptr) berth_deallocate_waiting(waiting_pool(Memory::kind), block, bytes);
  }
};

}  // namespace berth::detail
