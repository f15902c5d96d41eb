#pragma once

#include "platform/os/threads.hpp"

#include <cassert>
#include <condition_variable>
#include <mutex>

namespace berth::core {

/// Proof that a pool's lock is held. A function that takes it as const keeps it held throughout. One that does not
/// may let go of it for a while, and so the pool may have changed when it returns.
///
/// No driver call is made under it: one can stall behind a stream's host function that is freeing a block.
using pool_lock = std::unique_lock<spin_mutex>;

/// Lets go of the lock for its own lifetime.
class unlocked {
 public:
  explicit unlocked(pool_lock& lock) noexcept : lock_(lock) {
    assert(lock.owns_lock());
    lock_.unlock();
  }
  unlocked(unlocked const&) = delete;
  unlocked& operator=(unlocked const&) = delete;
  ~unlocked() { lock_.lock(); }

 private:
  pool_lock& lock_;
};

/// Memory that any pool is taking from the driver or giving back is in nobody's sight meanwhile. So a thread that
/// is short of memory waits for such transfers before it gives up.
class driver_transfers {
 public:
  /// One transfer. Make it before letting go of the pool's lock.
  class scope {
   public:
    explicit scope(driver_transfers& all) noexcept;
    scope(scope const&) = delete;
    scope& operator=(scope const&) = delete;
    ~scope();

   private:
    friend driver_transfers;

    driver_transfers& all_;
    std::uint64_t number_;
    scope* older_;
  };

  /// Waits for those that have begun, and says whether there were any. Requires that this thread is in none.
  static bool settle();

 private:
  // Invariant: the scopes that are alive are linked from newest_, with decreasing numbers below next_. The list is
  // intrusive so that a transfer needs no host memory.
  std::mutex mutex_;
  std::condition_variable ended_;
  scope* newest_ = nullptr;
  std::uint64_t next_ = 0;
};

}  // namespace berth::core
