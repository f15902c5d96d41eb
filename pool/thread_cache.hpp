#pragma once

#include "pool/pool_lock.hpp"
#include "pool/stream_cache.hpp"
#include "pool/usage.hpp"

#include <unordered_map>
#include <unordered_set>

namespace berth::core {

/// One thread's part of one pool: a cache for each stream, and its counts.
///
/// Its own thread uses it either under the pool's lock or, on the fast path, within a busy_scope. Other threads use
/// it only through cache_registry::visit_all(). Only its own thread adds or removes a stream.
class alignas(128) thread_cache {
 public:
  /// A thread's claim on its own cache, at the cost of two plain stores. It holds only if the registry's alerts,
  /// read afterwards, lack `paused`.
  class busy_scope {
   public:
    explicit busy_scope(thread_cache& cache) noexcept : is_busy_(cache.is_busy_) {
      is_busy_.store(true, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);  // Whoever pauses the threads supplies the processor's.
    }
    busy_scope(busy_scope const&) = delete;
    busy_scope& operator=(busy_scope const&) = delete;
    ~busy_scope() { is_busy_.store(false, std::memory_order_release); }

   private:
    std::atomic<bool>& is_busy_;
  };

  using stream_map = std::unordered_map<std::uint64_t, stream_cache>;

  bool is_busy() const noexcept { return is_busy_.load(std::memory_order_acquire); }
  bool is_of_this_thread() const noexcept { return thread_ == thread_serial(); }
  usage& changes() noexcept { return changes_; }
  stream_map& streams() noexcept { return streams_; }

  /// Streams go unannounced, so each time that their number has doubled it is worth looking for unused ones.
  bool is_due_for_pruning() const noexcept { return streams_.size() >= prune_at_; }
  void note_pruned() noexcept { prune_at_ = 2 * streams_.size() + least_pruned; }

 private:
  static constexpr std::size_t least_pruned = 32;

  std::atomic<bool> is_busy_{false};
  usage changes_;
  std::uint64_t thread_ = thread_serial();
  stream_map streams_;
  std::size_t prune_at_ = least_pruned;
};

/// The reasons to leave the fast path, as bits.
namespace alert {
inline constexpr unsigned paused = 1;       ///< Another thread is visiting the caches.
inline constexpr unsigned locked = 2;       ///< Every call must take the lock, as for tracing.
inline constexpr unsigned uncacheable = 4;  ///< Some live blocks must not enter a cache.
inline constexpr unsigned noted = 8;        ///< Some live blocks have notes.
inline constexpr unsigned suspended = 16;   ///< No block may be handed out.
}  // namespace alert

/// All the threads' caches of one pool, and the way into them. Every call but alerts() needs the pool's lock.
class cache_registry {
 public:
  /// Without a way to fence other threads, they cannot be paused, and so have no fast path.
  cache_registry() noexcept : alerts_(can_pause_ ? 0 : alert::locked) {}

  unsigned alerts() const noexcept { return alerts_.load(std::memory_order_acquire); }
  void set_alert(pool_lock const& /*lock*/, unsigned bit, bool is_raised) noexcept {
    unsigned const before = alerts_.load(std::memory_order_relaxed);
    unsigned const after = is_raised ? before | bit : before & ~bit;
    if (after != before) alerts_.store(after, std::memory_order_release);
  }

  void add(pool_lock const& /*lock*/, thread_cache& cache) { caches_.insert(&cache); }
  void remove(pool_lock const& /*lock*/, thread_cache& cache) noexcept { caches_.erase(&cache); }

  /// Keeps every thread off its fast path, brings `total` up to date, and calls visit(thread_cache&) for each.
  template <class Visit>
  void visit_all(pool_lock const& lock, usage& total, Visit visit) {
    pause const paused{*this, lock, total};
    for (thread_cache* each : caches_) visit(*each);
  }

  /// Gives a cache the base budget that it has earned, within its share of the pool's allowance.
  void review_budget(pool_lock const& lock, stream_cache& cache) noexcept;
  void withdraw_budget(pool_lock const& lock, stream_cache& cache) noexcept;

  /// Whether so many caches have budgets that idle ones should give theirs up.
  bool is_crowded() const noexcept;

 private:
  class pause {
   public:
    pause(cache_registry& owner, pool_lock const& lock, usage& total) noexcept;
    pause(pause const&) = delete;
    pause& operator=(pause const&) = delete;
    ~pause() { owner_.set_alert(lock_, alert::paused, false); }

   private:
    cache_registry& owner_;
    pool_lock const& lock_;
  };

  // Invariant: budgeted_ is the number of stream caches with a base budget.
  bool can_pause_ = can_fence_all_threads();
  std::atomic<unsigned> alerts_;
  alignas(64) std::unordered_set<thread_cache*> caches_;  // Apart from the alerts, which every call reads.
  std::size_t budgeted_ = 0;
};

}  // namespace berth::core
