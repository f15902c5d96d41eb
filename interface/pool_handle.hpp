#pragma once

#include "pool/pool.hpp"

/// What the C interface calls a pool: the count of references to one, and its successors in forked children.
struct berth_pool {
 public:
  using pool = berth::core::pool;

  /// One that is not `counted` lasts for ever, and spares its users an atomic operation.
  berth_pool(berth::core::pool_recipe recipe, bool is_counted);

  /// In a forked child, a new pool serves in place of the parent's.
  pool& in_this_process() {
    pool* const known = for_freeing();
    return known != nullptr ? *known : make_successor();
  }

  /// Null in a forked child that has allocated nothing from it.
  pool* for_freeing() const noexcept {
    pool* const known = current_.load(std::memory_order_acquire);
    return known->is_inherited() ? nullptr : known;
  }

  void retain() noexcept {
    if (is_counted_) references_.fetch_add(1, std::memory_order_relaxed);
  }

  /// The last one closes the pool and deletes this handle.
  void release() noexcept;

  /// For a handle that nobody else has seen.
  void discard() noexcept;

 private:
  pool& make_successor();

  // Invariant: the registry keeps current_ alive until it is closed, which only the last release does.
  std::atomic<pool*> current_;
  bool is_counted_;
  alignas(64) std::atomic<std::size_t> references_{1};
};

namespace berth::core {

/// The default pinned pool, or null if none has been needed.
berth_pool* default_pinned_pool_if_made() noexcept;

}  // namespace berth::core
