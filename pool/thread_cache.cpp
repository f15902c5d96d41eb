#include "pool/thread_cache.hpp"

#include <algorithm>

namespace berth::core {
namespace {

/// Holds three blocks of each size up to 64 KiB, so that a worker with small requests makes no driver call.
constexpr std::size_t largest_base_budget = 4 * MiB;
/// The base budgets of a pool's busy caches, together.
constexpr std::size_t allowance = 32 * MiB;
/// Longer than a scheduler tick, which is a full barrier on a running core.
constexpr auto store_visibility_delay = std::chrono::milliseconds{20};

}  // namespace

void cache_registry::review_budget(pool_lock const& /*lock*/, stream_cache& cache) noexcept {
  if (cache.base_budget() == largest_base_budget && !is_crowded()) return;
  budgeted_ -= cache.base_budget() != 0 ? 1 : 0;
  cache.review_budget(std::min(largest_base_budget, allowance / (budgeted_ + 1)));
  budgeted_ += cache.base_budget() != 0 ? 1 : 0;
}

void cache_registry::withdraw_budget(pool_lock const& /*lock*/, stream_cache& cache) noexcept {
  budgeted_ -= cache.base_budget() != 0 ? 1 : 0;
  cache.forfeit_budget();
}

bool cache_registry::is_crowded() const noexcept { return budgeted_ > allowance / largest_base_budget; }

cache_registry::pause::pause(cache_registry& owner, pool_lock const& lock, usage& total) noexcept
    : owner_(owner), lock_(lock) {
  auto const& caches = owner.caches_;
  bool const had_fast_path = owner.can_pause_;
  bool const is_alone = caches.empty() || (caches.size() == 1 && (*caches.begin())->is_of_this_thread());
  if (owner.can_pause_ && !is_alone) {
    owner.set_alert(lock, alert::paused, true);
    if (!fence_all_threads()) {
      // A sandbox can start to refuse membarrier at any time. No thread enters the fast path from now on. One that
      // has just entered it has stored its busy mark, which is visible long before this sleep ends.
      owner.set_alert(lock, alert::locked, true);
      owner.can_pause_ = false;
      std::this_thread::sleep_for(store_visibility_delay);
    }
  }
  for (thread_cache const* each : caches) {
    for (backoff patient; had_fast_path && each->is_busy();) patient.pause();
  }
  // Frees first, lest a block that changed hands count twice towards the peak.
  for (thread_cache* each : caches) {
    if (each->changes().has_shrunk()) total.absorb(each->changes());
  }
  for (thread_cache* each : caches) total.absorb(each->changes());
}

}  // namespace berth::core
