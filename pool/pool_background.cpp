// What a pool leaves to the background thread: fences, idle memory, and its own end.

#include "pool/pool.hpp"

#include "pool/background_thread.hpp"
#include "pool/registry.hpp"

namespace berth::core {
namespace {

using namespace std::chrono_literals;
using caller = device_fence::caller;

/// Each fence uses up a module, so it must be worth this much.
constexpr std::size_t usual_fence_batch = 32 * MiB;
/// Memory goes back after two looks, which is well within the two seconds that max_idle promises.
constexpr auto tidy_period = 400ms;
/// How long the last owner of a pool waits to see its memory go. The device may be busy, or the owner may be a host
/// function, which the fence is waiting for.
constexpr auto patience_for_disposal = 20ms;
/// Releasing a slab takes less than this, and a nanosecond a byte, unless it waits for the device.
constexpr auto usual_release = 5ms;

}  // namespace

void pool::close() noexcept {
  if (is_inherited()) return;
  is_closed_.store(true, std::memory_order_release);
  {
    std::lock_guard const suspension_lock{sleep_mutex_};
    saved_pages_.clear();  // No handle is left that could resume the pool.
  }
  // If the host has no memory for this, the pool stays in the registry, where any shortage trims it.
  try_invoke_twice([this] {
    auto const self = shared_from_this();
    on_out_of_memory({});
    pool_lock lock{mutex_};
    bool const needs_no_driver = capacity_ == 0 || !has_device_work_;
    lock.unlock();
    if (needs_no_driver || (process::is_exiting() && observer_.checks_device())) return dispose();
    if (process::is_exiting()) return;
    background_thread::schedule([self] { self->dispose(); });

    auto start = clock::now();
    std::size_t left = 0;
    for (backoff patient;; patient.pause()) {
      pool_lock const reading{mutex_};
      if (std::exchange(left, backings_.reserved().bytes()) != backings_.reserved().bytes()) start = clock::now();
      bool const is_releasing = background_.disposal == background_.releasing;
      if (background_.disposal == background_.done ||
          clock::now() - start > (is_releasing ? 2s : patience_for_disposal))
        return;
    }
  });
}

/// How much must be waiting for a fence before one is started.
std::size_t pool::fence_batch_bytes() const noexcept {
  if (is_direct()) return 1;
  return std::min(usual_fence_batch, backings_.reserved().limit() / 4 + 1);
}

/// Ends each call that took the lock. It nearly always finds nothing to do.
void pool::schedule_background_work(pool_lock& lock) noexcept {
  bool const fences =
      !background_.fence && (pending_.unfenced_bytes() >= fence_batch_bytes() || background_.release_trail);
  bool const tidies = !background_.tidy && (max_idle_ <= max_bytes || caches_.is_crowded()) && recipe_.is_real;
  if ((!fences && !tidies) || is_closed()) return;
  succeeds([&] {
    if (tidies) {
      background_thread::schedule([self = shared_from_this()] { self->tidy_in_background(); }, tidy_period);
      background_.tidy = true;
    }
    if (!fences) return;
    if (!has_device_work_) {
      pending_.finish_fence(pending_.begin_fence());
      if (background_.release_trail) release_trail(lock);
      return;
    }
    auto const now = clock::now();
    background_.fence_due = std::max(now, source_->outlook().rest_until);
    background_thread::schedule([self = shared_from_this()] { self->fence_in_background(); },
                                background_.fence_due - now);
    background_.fence = true;
  });
}

void pool::fence_in_background() {
  bool const is_usable = succeeds([this] { notice_reset(); });
  pool_lock lock{mutex_};
  bool const has_worked = is_usable && succeeds([&] {
                            if (is_closed() || source_->outlook().rest_until > clock::now())
                              return;  // Another thread has fenced meanwhile.
                            if (background_.release_trail) release_trail(lock);
                            if (pending_.unfenced_bytes() != 0) wait_for_device(lock, caller::background);
                            if (!is_direct()) return;
                            collect(lock);
                            backings_.release(lock, 0);
                          });
  background_.fence = false;
  if (has_worked) schedule_background_work(lock);
}

void pool::tidy_in_background() {
  bool const is_usable = succeeds([this] { notice_reset(); });
  pool_lock lock{mutex_};
  succeeds([&] {
    if (!is_usable || is_closed()) return;
    if (caches_.is_crowded()) drain_idle(lock);
    if (max_idle_ > max_bytes) return;
    // A busy pool is often over for a moment, and what it released then it would soon have to get again.
    statistics const now = read_statistics(lock);
    bool const is_over = now.reserved_bytes > std::max(kept_bytes_, now.used_bytes + max_idle_);
    if (std::exchange(background_.was_over_max_idle, is_over) && is_over)
      shed_idle(lock, max_idle_, caller::background);
  });
  background_.tidy = false;
  // A pool with nothing reserved can change only through a call that takes the lock.
  if (backings_.reserved().bytes() != 0) schedule_background_work(lock);
}

/// Releasing a slab holds up other threads until the device is idle, so this waits for two signs that it is.
void pool::release_trail(pool_lock& lock) {
  background_.release_trail = false;
  for (int sign = 0; sign < 2 && has_device_work_; ++sign) {
    if (sign != 0) {
      unlocked const resting{lock};
      std::this_thread::sleep_for(1ms);
    }
    wait_for_device(lock, caller::background);
    if (!source_->outlook().was_quick) return;
  }
  collect(lock);
  release_until_stalled(lock, std::max(kept_bytes_, 2 * usage_.used_bytes()));
}

/// The device may become busy at any time, and each slab would then stall every thread. So this stops at the first
/// stall, and gives the time to rest; or zero, if it has finished.
clock::duration pool::release_until_stalled(pool_lock& lock, std::size_t keep) {
  backings_.release_quietly(lock, keep);
  for (std::size_t before = 0; (before = backings_.reserved().bytes()) > keep;) {
    auto const start = clock::now();
    backings_.release(lock, before - 1);
    auto const took = clock::now() - start;
    std::size_t const after = backings_.reserved().bytes();
    if (after >= before) break;
    if (after > keep && took > usual_release + std::chrono::nanoseconds{before - after})
      return rest_per_stall * took;
  }
  return {};
}

/// Blocks that a graph has come back later. Live ones, which nothing can free any more, stay.
void pool::dispose() {
  bool const is_usable = succeeds([this] { notice_reset(); });
  pool_lock lock{mutex_};
  clock::duration rest{};
  auto const give_back = [&] {
    std::uint64_t const fenced_before = pending_.fenced_epoch();
    reclaim_everything(lock, caller::waiting_thread);
    // Once a fence is past, the owner is no host function, and may as well wait for the rest.
    if (pending_.fenced_epoch() != fenced_before || !backings_.has_slabs())
      background_.disposal = background_.releasing;
    rest = release_until_stalled(lock, 0);
    if (is_suspended() && backings_.pages_if_made() != nullptr) backings_.pages_if_made()->discard_sleeping(lock);
  };
  bool const has_worked = is_usable && succeeds(give_back);
  background_.disposal = background_.done;
  bool const is_empty = backings_.reserved().bytes() == 0;
  // A graph that ends during the fence leaves its blocks to the next one.
  std::size_t const deferred_bytes =
      captures_.bytes() + loans_.bytes() + pending_.held_bytes() + backings_.blocks().get_postponed_bytes();
  bool const has_more = has_worked
                            ? rest != clock::duration{} || deferred_bytes != 0 || pending_.has_unfinished_uses()
                            : ++background_.failures < 3;
  lock.unlock();
  if (is_empty) pool_registry::remove(*this);
  if (!has_more) return;
  try_invoke_twice(
      [&] { background_thread::schedule([self = shared_from_this()] { self->dispose(); }, rest + tidy_period); });
}

}  // namespace berth::core
