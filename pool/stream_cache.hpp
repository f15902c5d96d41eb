#pragma once

#include "pool/pending_frees.hpp"
#include "pool/size_class.hpp"

#include <algorithm>
#include <array>
#include <cassert>
#include <utility>
#include <vector>

namespace berth::core {

/// What one thread has freed in one stream's order, or in none. Small blocks that it may use again are *ready*, in
/// bins by size. Blocks that must first wait for an event or a fence are *held*.
///
/// It keeps no more than a base budget, which it earns by being used, plus a multiple of what it has live.
class stream_cache {
 public:
  stream_cache(bool has_stream, bool is_host_accessible) noexcept
      : reuses_at_once_(has_stream && !is_host_accessible), stages_(has_stream && is_host_accessible) {}

  /// Zero if the bin is empty.
  address pop(size_class size) noexcept {
    std::vector<address>& bin = bins_[size.index];
    if (bin.empty()) return 0;
    address const block = bin.back();
    bin.pop_back();
    ready_bytes_ -= size.bytes;
    live_small_bytes_ += size.bytes;
    return block;
  }

  /// False if that would pass the budget, or need memory from the host.
  bool try_push(address block, size_class size) noexcept {
    if (reuses_at_once_) {
      std::vector<address>& bin = bins_[size.index];
      if (bin.size() == bin.capacity() || ready_bytes_ + size.bytes > ready_budget(size.bytes)) return false;
      bin.push_back(block);
      ready_bytes_ += size.bytes;
    } else {
      if (held_.size() == held_.capacity() || held_bytes_ + size.bytes > held_budget(size.bytes)) return false;
      held_.push_back({block, size.bytes});
      held_bytes_ += size.bytes;
    }
    note_free(size.bytes);
    return true;
  }

  /// Device memory may go straight back to its stream. Memory that the host can touch may not.
  bool reuses_at_once() const noexcept { return reuses_at_once_; }

  /// A thread that stages a few buffers at a time fills each as it gets it. That is several times as fast in memory
  /// that its processor still has cached, which is worth an event. So such buffers are cut from one *warm* extent.
  bool prefers_warm(std::size_t bytes) const noexcept {
    return bytes >= smallest_warm_block && stages_ && bytes <= largest_warm_extent() && live_bytes() <= 8 * bytes;
  }

  /// Zero if the warm extent is too small.
  address cut_warm(std::size_t bytes) noexcept;

  /// Takes a finished block if it is worth keeping warm, and gives what is left over: the block itself, the extent
  /// that it has replaced, or nothing. `may_join` says that the block and the warm extent lie in one region.
  extent offer_warm(extent block, bool may_join) noexcept;

  extent const& warm() const noexcept { return warm_; }
  extent take_warm() noexcept { return std::exchange(warm_, {}); }

  /// For blocks that do not pass through pop() and try_push().
  void note_allocation(std::size_t bytes) noexcept { live_bytes_of(bytes) += bytes; }
  void note_free(std::size_t bytes) noexcept {
    std::size_t& live = live_bytes_of(bytes);
    live -= std::min(live, bytes);  // Another thread or stream may have allocated it.
    ++frees_;
  }

  /// These two pay no heed to the budget. A ready block must have a small size class's exact size.
  void add_ready(extent block);
  void add_held(extent block);

  /// How much more may be ready.
  std::size_t ready_room() const noexcept { return ready_budget() - std::min(ready_budget(), ready_bytes_); }
  bool has_too_much_ready() const noexcept { return ready_bytes_ > ready_budget(); }
  bool has_too_much_held() const noexcept { return held_bytes_ > held_budget(); }

  /// Calls give(extent) for ready blocks, the largest first, until at most half the budget, or nothing, is left.
  template <class Give>
  void evict(bool everything, Give give) {
    std::size_t const keep = everything ? 0 : ready_budget() / 2;
    for (unsigned index = small_class_count; index-- > 0 && ready_bytes_ > keep;) {
      for (auto& bin = bins_[index]; !bin.empty() && ready_bytes_ > keep; bin.pop_back()) {
        give(extent{bin.back(), bytes_of_class(index)});
        ready_bytes_ -= bytes_of_class(index);
      }
    }
  }

  /// Calls give(extent) for the ready blocks of each size that seems not to have been used since the last call.
  /// That is judged by the bin's length and top, so that the fast path need keep no record.
  template <class Give>
  void evict_unused(Give give) {
    for (unsigned index = 0; index < small_class_count; ++index) {
      std::vector<address>& bin = bins_[index];
      auto const state = static_cast<std::uint16_t>(bin.empty() ? 0 : hash_to_bits(bin.back() + bin.size(), 16));
      if (std::exchange(states_when_asked_[index], state) != state) continue;
      for (; !bin.empty(); bin.pop_back()) {
        give(extent{bin.back(), bytes_of_class(index)});
        ready_bytes_ -= bytes_of_class(index);
      }
    }
  }

  pending_frees::block_list take_held() noexcept;

  /// Raises or lowers the base budget to what the cache has earned, but no more than `share`.
  void review_budget(std::size_t share) noexcept;
  /// Starts afresh, as a cache that has earned nothing.
  void forfeit_budget() noexcept { base_budget_ = frees_ = 0; }
  std::size_t base_budget() const noexcept { return base_budget_; }

  /// Whether it has had a free since the last call. `who` is 0 or 1, for two callers that must not disturb each
  /// other.
  bool was_used_since_asked(int who) noexcept { return std::exchange(frees_when_asked_[who], frees_) != frees_; }

  std::size_t live_bytes() const noexcept { return live_small_bytes_ + live_large_bytes_; }
  std::size_t ready_bytes() const noexcept { return ready_bytes_; }
  std::size_t held_bytes() const noexcept { return held_bytes_; }

  /// Throws std::logic_error unless the invariant holds. Adds each block to `places`.
  void validate(std::vector<extent>& places) const;

 private:
  /// Under random churn each of 72 bins needs a few blocks, or one call in ten would take the pool's lock.
  static constexpr std::size_t ready_per_live = 3, most_ready_for_live = 64 * MiB;
  /// One event then serves a hundred blocks or more.
  static constexpr std::size_t most_held_for_live = 8 * MiB;

  /// Below this, the event costs more than the cache misses.
  static constexpr std::size_t smallest_warm_block = 64 * KiB;

  std::size_t largest_warm_extent() const noexcept { return 2 * base_budget_; }

  // `leaving` is about to stop being live.
  std::size_t live_without(std::size_t leaving) const noexcept {
    return live_small_bytes_ - std::min(live_small_bytes_, leaving);
  }
  std::size_t ready_budget(std::size_t leaving = 0) const noexcept {
    return base_budget_ + std::min(ready_per_live * live_without(leaving), most_ready_for_live);
  }
  std::size_t held_budget(std::size_t leaving = 0) const noexcept {
    return base_budget_ / 2 + std::min(live_without(leaving) / 2, most_held_for_live);
  }
  std::size_t& live_bytes_of(std::size_t bytes) noexcept {
    return bytes <= largest_small_block ? live_small_bytes_ : live_large_bytes_;
  }

  // Invariant: ready_bytes_ and held_bytes_ are the sums over bins_ and held_. Nothing is held if reuses_at_once_.
  bool reuses_at_once_, stages_;
  std::size_t base_budget_ = 0, ready_bytes_ = 0, held_bytes_ = 0, live_small_bytes_ = 0, live_large_bytes_ = 0;
  std::size_t frees_ = 0, frees_when_asked_[2] = {};
  std::array<std::uint16_t, small_class_count> states_when_asked_{};
  extent warm_;
  std::vector<extent> held_;
  std::array<std::vector<address>, small_class_count> bins_;
};

}  // namespace berth::core
