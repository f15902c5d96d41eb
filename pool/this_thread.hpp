#pragma once

#include "pool/thread_cache.hpp"

#include <array>
#include <memory>
#include <unordered_map>

namespace berth::core {

class pool;

/// A thread's caches in all the pools that it has used. They go back to their pools as it ends.
class this_thread {
 public:
  struct entry {
    pool const* owner = nullptr;
    std::uint64_t stream = 0;
    thread_cache* thread = nullptr;
    stream_cache* cache = nullptr;
  };

  /// Null unless that cache was used lately.
  static entry const* recent(pool const& owner, std::uint64_t stream) noexcept {
    if (current_ == nullptr) return nullptr;
    entry const& found = current_->entry_for(owner, stream);
    return found.owner == &owner && found.stream == stream ? &found : nullptr;
  }

  static void remember(entry const& used) noexcept { current_->entry_for(*used.owner, used.stream) = used; }
  static void forget(pool const& owner, std::uint64_t stream) noexcept;

  /// Null if this thread has none in the pool.
  static thread_cache* find(pool const& owner) noexcept;

  /// Makes one, which the caller must add to the pool's registry. It may lock pools that are closed.
  static thread_cache& open(std::shared_ptr<pool> owner);

  /// Undoes open(), for a cache that has not been used.
  static void close(pool const& owner) noexcept { current_->pools_.erase(&owner); }

  /// A stream's host function may free but not allocate. So only a thread that has allocated is sure to be allowed
  /// CUDA's calls.
  static bool has_allocated() noexcept { return has_allocated_; }
  static void note_allocation() noexcept { has_allocated_ = true; }

 private:
  struct membership {
    std::shared_ptr<pool> owner;
    thread_cache cache;
  };

  entry& entry_for(pool const& owner, std::uint64_t stream) noexcept {
    return recent_[(hash_to_bits(to_address(&owner), 6) + stream + (stream >> 6)) % recent_.size()];
  }

  void leave_closed_pools() noexcept;
  static void end(void* state) noexcept;

  BERTH_QUICK_THREAD_LOCAL static inline this_thread* current_ = nullptr;
  BERTH_QUICK_THREAD_LOCAL static inline bool has_allocated_ = false;

  // Invariant: each recent entry points into pools_, which keeps the pool's address from being reused.
  std::array<entry, 64> recent_;
  std::unordered_map<pool const*, membership> pools_;
  std::size_t sweep_at_ = 8;
};

}  // namespace berth::core
