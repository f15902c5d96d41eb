// How freed memory comes back to the heap, and from there to the driver.

#include "pool/pool.hpp"

#include "platform/checkers.hpp"

namespace berth::core {
namespace {

/// A receiver may hold a great many blocks, and only an allocation that would otherwise grow asks about them all.
constexpr std::size_t loans_polled_at_once = 8;

}  // namespace

void pool::trim() {
  profiler_range const shown{"trim"};
  notice_reset();
  pool_lock lock{mutex_};
  release_idle(lock);
  backings_.blocks().shrink();
  if (!backings_.reserved().is_in_transfer()) return;
  lock.unlock();
  driver_transfers::settle();  // Another thread may have had the same idea.
}

void pool::reserve(std::size_t bytes) {
  if (bytes == 0 || is_direct()) return;
  notice_reset();
  call current = begin_call(bytes, granule, {}, false);
  current.wanted.is_for_room = true;
  current.wanted.bytes = round_up(bytes, host_page);
  pool_lock lock{mutex_};
  backings_.give({serve(lock, current), current.wanted.bytes}, {});
  kept_bytes_ = backings_.reserved().bytes();
}

void pool::set_limit(std::size_t bytes) {
  pool_lock lock{mutex_};
  backings_.reserved().set_limit(bytes);
  source_->trust_limit(bytes != unlimited);
  if (backings_.reserved().bytes() <= bytes) return;
  lock.unlock();
  trim();
}

void pool::set_max_idle(std::size_t bytes) {
  notice_reset();
  pool_lock lock{mutex_};
  max_idle_ = bytes;
  shed_idle(lock, bytes, device_fence::caller::waiting_thread);
  schedule_background_work(lock);
}

/// Asks about the events of one stream or, for stream 0, of all. Waits for none.
void pool::poll(pool_lock& lock, std::uint64_t stream) {
  auto marks = pending_.unfinished_marks(stream);
  if (marks.empty()) return;
  {
    unlocked const asking{lock};
    for (auto const& of_stream : marks) {
      // The newest is usually done, and then so are the rest.
      of_stream.back()->poll();
      for (std::size_t i = 0; i + 1 < of_stream.size() && !of_stream.back()->is_known_done(); ++i) {
        of_stream[i]->poll();
        if (!of_stream[i]->is_known_done()) break;
      }
    }
  }
  marks.clear();
  pending_.advance(stream);
}

/// Returns to the heap all that can be without waiting: blocks of finished streams, fences and graphs.
void pool::collect(pool_lock& lock) {
  if (backings_.blocks().get_postponed_bytes() != 0) succeeds([&] { finish_postponed_frees(lock); });
  poll(lock, 0);
  poll_loans(lock, loans_polled_at_once);
  if (captures_.bytes() != 0) {
    captures_.collect_ranges([&](extent range, bool has_outside_use) {
      if (has_outside_use) return release_after_fence(lock, range);
      backings_.give(range, {});
    });
    std::vector<extent> unfenced = captures_.collect_blocks();
    if (observer_.has_checker()) {
      for (extent const& each : unfenced) {
        if (backings_.is_uncacheable(each.start)) continue;
        reservation::transfer const telling{backings_.reserved(), lock};
        observer_.forbid(each);
      }
    }
    hold(lock, 0, std::move(unfenced));
  }
  while (pending_.has_finished()) {
    for (extent const& each : pending_.take_finished()) backings_.give(each, {});
  }
  caches_.set_alert(lock, alert::uncacheable, backings_.has_uncacheable_blocks());
  if (pageable_fallbacks_ != 0) backings_.release_quietly(lock, unlimited);
}

/// Afterwards, every free that the pool knew of beforehand has finished.
void pool::wait_for_device(pool_lock& lock, device_fence::caller who) {
  profiler_range const shown{"wait"};
  std::uint64_t const needed = pending_.epoch();
  if (who != device_fence::caller::background) ++waits_;
  std::unique_lock turn{fence_mutex_, std::defer_lock};
  {
    unlocked const queueing{lock};
    turn.lock();
  }
  if (pending_.fenced_epoch() >= needed) return;
  std::uint64_t const covered = pending_.begin_fence();
  bool stalled = false;
  {
    unlocked const waiting{lock};
    stalled = source_->wait(who);
  }
  pending_.finish_fence(covered);
  if (stalled && who == device_fence::caller::background) ++waits_;
}

/// Returns to the heap all that no live block or graph has, and waits for the device if that takes it.
void pool::reclaim_everything(pool_lock& lock, device_fence::caller who) {
  drain_all(lock);
  poll_loans(lock, unlimited);
  collect(lock);
  if (!pending_.has_unfinished_uses()) return;
  wait_for_device(lock, who);
  collect(lock);
}

/// Gives the driver all that no live block, graph or other process has.
void pool::release_idle(pool_lock& lock) {
  kept_bytes_ = 0;
  wait_for_loans(lock);
  reclaim_everything(lock, device_fence::caller::waiting_thread);
  backings_.release(lock, 0);
}

/// Releases unused memory beyond `bound`, and waits for the device only if it cannot otherwise.
void pool::shed_idle(pool_lock& lock, std::size_t bound, device_fence::caller who) {
  if (bound > max_bytes) return;
  std::size_t const keep = std::max(kept_bytes_, read_statistics(lock).used_bytes + bound);
  auto const is_over = [&] { return backings_.reserved().bytes() > keep; };
  if (!is_over()) return;
  collect(lock);
  backings_.release_quietly(lock, keep);
  if (!is_over()) return;
  reclaim_everything(lock, who);
  backings_.release(lock, keep);
}

bool pool::predates_reset(void* block) const {
  if (home().was_reset()) return true;
  if (!has_uncacheable_blocks() && !is_direct()) return false;
  pool_lock lock{mutex_};
  region const* found = backings_.region_at(to_address(block));
  region const copy = found != nullptr ? *found : region{};
  lock.unlock();
  return copy.is_dead || copy.owner.was_reset();
}

/// After cudaDeviceReset. Slabs are gone, and pages that hold no block are given back, as the user meant them to
/// be.
void pool::leave_context(context const& known, CUresult status) {
  if (status != CUDA_ERROR_CONTEXT_IS_DESTROYED) throw_cuda_error(status, "identify a GPU's context");
  pool_lock lock{mutex_};
  if (home_.id != known.id) return;  // Another thread saw it first.
  backings_.mark_dead();
  caches_.set_alert(lock, alert::uncacheable, true);
  drain_all(lock);
  home_ = {};
  home_id_.store(0, std::memory_order_release);
  kept_bytes_ = 0;
  // The reset has ended the only device's work.
  if (driver().devices == 1) pending_.finish_fence(pending_.begin_fence());
  collect(lock);
  backings_.release(lock, 0);
}

}  // namespace berth::core
