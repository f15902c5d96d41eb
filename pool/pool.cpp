// Making a pool, and reading it.

#include "pool/pool.hpp"

#include "platform/checkers.hpp"
#include "pool/settings.hpp"

#include <algorithm>

namespace berth::core {
namespace {

bool shares_slabs(pool_recipe const& recipe) {
  return recipe.style != backings::style::direct_only && recipe.style != backings::style::shareable &&
         (!recipe.is_real || settings::current().pools);
}

backings::style style_for(pool_recipe const& recipe, observer const& watcher) {
  if (recipe.style == backings::style::shareable) return recipe.style;
  if (!shares_slabs(recipe)) return backings::style::direct_only;
  // Checkers go by address, and so could not follow a page that moves.
  return watcher.has_checker() ? backings::style::slabs_only : recipe.style;
}

}  // namespace

pool::pool(pool_recipe recipe)
    : recipe_(std::move(recipe)),
      source_(recipe_.make_source()),
      observer_(recipe_.is_real ? observer{*source_, shares_slabs(recipe_)} : observer{}),
      style_(style_for(recipe_, observer_)),
      backings_(*source_, style_, pending_, observer_),
      captures_(recipe_.serial_graphs),
      max_idle_(recipe_.max_idle) {
  pool_lock const lock{mutex_};
  backings_.reserved().set_limit(recipe_.limit);
  source_->trust_limit(recipe_.limit != unlimited);
  if (observer_.is_active() || is_direct() || is_shareable()) caches_.set_alert(lock, alert::locked, true);
}

statistics pool::read_statistics() {
  pool_lock const lock{mutex_};
  return read_statistics(lock);
}

statistics pool::read_statistics(pool_lock const& lock) {
  std::size_t pending = pending_.held_bytes() + pending_.tied_bytes() + captures_.bytes() + loans_.bytes() +
                        backings_.blocks().get_postponed_bytes();
  caches_.visit_all(lock, usage_, [&pending](thread_cache& thread) {
    for (auto const& [stream, cache] : thread.streams()) {
      pending += cache.held_bytes() + (cache.reuses_at_once() ? cache.ready_bytes() : 0);
    }
  });
  reservation const& reserved = backings_.reserved();
  std::size_t const unused = reserved.bytes() - std::min(reserved.bytes(), usage_.used_bytes());
  // Threads report late, so their peaks can add up to more than there ever was.
  std::size_t const most = pageable_fallbacks_ == 0 ? reserved.peak_bytes() : unlimited;

  statistics now;
  now.requested_bytes = usage_.requested_bytes();
  now.peak_requested_bytes = std::min(most, usage_.peak_requested_bytes());
  now.used_bytes = usage_.used_bytes();
  now.peak_used_bytes = std::min(most, usage_.peak_used_bytes());
  now.pending_bytes = std::min(pending, unused);
  now.peak_pending_bytes = peak_pending_bytes_ = std::min(most, std::max(peak_pending_bytes_, now.pending_bytes));
  now.reserved_bytes = reserved.bytes();
  now.peak_reserved_bytes = reserved.peak_bytes();
  now.largest_free_block = std::min(backings_.largest_free_block(), unused - now.pending_bytes);
  now.allocations = usage_.allocations();
  now.frees = usage_.frees();
  now.driver_calls = reserved.driver_calls();
  now.waits = waits_;
  now.pageable_fallbacks = pageable_fallbacks_;
  return now;
}

void pool::reset_peaks() {
  pool_lock const lock{mutex_};
  peak_pending_bytes_ = read_statistics(lock).pending_bytes;
  usage_.reset_peaks();
  backings_.reserved().reset_peak();
}

std::size_t pool::limit() const {
  pool_lock const lock{mutex_};
  return backings_.reserved().limit();
}

std::size_t pool::max_idle() const {
  pool_lock const lock{mutex_};
  return max_idle_;
}

bool pool::owns(address at) const {
  pool_lock const lock{mutex_};
  return backings_.region_at(at) != nullptr;
}

bool pool::has_block_at(address start) {
  pool_lock const lock{mutex_};
  return backings_.blocks().has(start);
}

int pool::device_of(address at) const {
  pool_lock const lock{mutex_};
  region const* found = backings_.region_at(at);
  return found != nullptr ? found->owner.device : -1;
}

void pool::on_out_of_memory(std::function<bool(std::size_t)> callback) {
  decltype(on_out_of_memory_) next;  // It takes the old one away, to die outside the lock.
  if (callback) next = std::make_shared<decltype(callback)>(std::move(callback));
  pool_lock const lock{mutex_};
  on_out_of_memory_.swap(next);
}

/// Returns once no other thread is in the middle of taking or giving back this pool's memory.
void pool::settle_transfers(pool_lock& lock) {
  while (backings_.reserved().is_in_transfer()) {
    unlocked const meanwhile{lock};
    driver_transfers::settle();
  }
}

std::size_t pool::rounded(std::size_t bytes) const noexcept {
  return is_direct() ? bytes : rounded_size(bytes + observer_.red_zone());
}

/// The context for new memory. A pool keeps to one, so that one question tells it of a reset.
context pool::attach(pool_lock& lock) {
  if (home_.handle != nullptr) return home_;
  context found;
  {
    unlocked const asking{lock};
    found = source_->attach();
  }
  if (is_direct() || found.handle == nullptr) return found;
  if (home_.handle == nullptr) {
    home_ = found;
    home_handle_.store(found.handle, std::memory_order_relaxed);
    home_id_.store(found.id, std::memory_order_release);
  }
  return home_;
}

}  // namespace berth::core
