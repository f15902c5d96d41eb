#pragma once

#include "platform/bytes.hpp"
#include "platform/completion.hpp"
#include "platform/errors.hpp"

#include <cassert>
#include <deque>
#include <list>
#include <unordered_map>
#include <vector>

namespace berth::core {

/// The work that a stream had queued when it freed a block. A pool's time is counted in epochs: one ends each time
/// that a stream is marked with an event or the device is fenced.
struct use {
  std::uint64_t stream = 0;  ///< Zero for work on any stream.
  std::uint64_t epoch = 0;   ///< Zero for no work at all.
};

/// Knows which uses have finished, and holds the blocks that must wait until theirs has. Not thread-safe.
class pending_frees {
 public:
  using block_list = std::vector<extent>;
  using mark = std::shared_ptr<completion>;

  /// Notes a free whose block goes back to the heap at once, with the use that must go with it.
  use note_free(std::uint64_t stream, std::size_t bytes) noexcept {
    timeline* own = find(stream);
    if (own == nullptr && !succeeds([&] { own = &add_timeline(stream); })) return note_unordered_free(bytes);
    own->last_free = epoch_;
    own->unmarked_bytes += bytes;
    return {stream, epoch_};
  }

  /// The same for a range that work on any stream may be using, so that only a device fence completes the use.
  /// It needs no host memory.
  use note_unordered_free(std::size_t bytes) noexcept {
    last_unordered_free_ = epoch_;
    unordered_bytes_ += bytes;
    unfenced_bytes_ += bytes;
    return {any_stream, epoch_};
  }

  /// Notes that a stream has taken memory from the heap, which is most likely what it freed last.
  void note_reuse(std::uint64_t stream, std::size_t bytes) noexcept {
    if (timeline* own = find(stream)) own->unmarked_bytes -= std::min(own->unmarked_bytes, bytes);
  }

  /// Keeps blocks until the stream's work so far has finished. Each must be a whole allocation, since it may enter
  /// a cache afterwards. If it throws, `blocks` is unchanged.
  void hold(std::uint64_t stream, block_list&& blocks);

  bool is_finished(use earlier) const noexcept {
    if (earlier.epoch <= fenced_epoch_) return true;
    if (earlier.stream == any_stream) return false;
    timeline const* own = find(earlier.stream);
    return own == nullptr || earlier.epoch <= own->passed;
  }

  /// Whether every use up to `epoch` has finished, whatever its stream.
  bool is_epoch_finished(std::uint64_t epoch) const noexcept;

  bool has_unfinished_uses() const noexcept { return !timelines_.empty() || last_unordered_free_ > fenced_epoch_; }

  /// Blocks whose wait is over, a batch at a time. Empty if there are none.
  block_list take_finished() noexcept;
  bool is_next_finished_from(std::uint64_t stream) const noexcept {
    return has_finished() && finished_.back().stream == stream;
  }
  bool has_finished() const noexcept { return !finished_.empty(); }

  /// What a stream has freed since it was last marked. Only a fence frees it once the stream is gone.
  std::size_t unmarked_bytes(std::uint64_t stream) const noexcept {
    timeline const* own = find(stream);
    return own != nullptr ? own->unmarked_bytes : 0;
  }

  /// A mark that is being made. An event that is recorded after begin_mark() covers the frees before it.
  struct open_mark {
    use covered;
    std::size_t bytes;
    mark event;  ///< One to reuse, or null; then the one that was recorded, or null if that failed.
  };
  open_mark begin_mark(std::uint64_t stream);
  void finish_mark(open_mark made) noexcept;

  /// The marks that have not been found done, each stream's oldest first. For stream 0, those of all streams.
  std::vector<std::vector<mark>> unfinished_marks(std::uint64_t stream) const;

  /// Takes note of the marks that have been found done. For stream 0, those of all streams.
  void advance(std::uint64_t stream) noexcept;

  /// Says that nobody is likely to mark this stream again.
  void abandon(std::uint64_t stream) noexcept;

  /// A wait for the whole device that starts after begin_fence() covers every free before it.
  std::uint64_t begin_fence() noexcept;
  void finish_fence(std::uint64_t epoch) noexcept;

  std::uint64_t epoch() const noexcept { return epoch_; }
  std::uint64_t fenced_epoch() const noexcept { return fenced_epoch_; }

  /// In the blocks that are held for one stream, or for none, and have not finished.
  std::size_t unfinished_bytes(std::uint64_t stream) const noexcept {
    timeline const* own = find(stream);
    return own != nullptr ? own->held_bytes : 0;
  }

  /// What only a fence can free, and no fence has begun for.
  std::size_t unfenced_bytes() const noexcept { return unfenced_bytes_; }

  /// In blocks that are held here, finished or not.
  std::size_t held_bytes() const noexcept { return held_bytes_; }

  /// An estimate of what is in the heap with an unfinished use.
  std::size_t tied_bytes() const noexcept;

  /// The streams with a free that has not been found finished.
  std::size_t stream_count() const noexcept { return timelines_.size(); }

  /// Throws std::logic_error unless the invariant holds. Adds each held block to `places`.
  void validate(std::vector<extent>& places) const;

 private:
  /// The stream of an unordered use. No request names it.
  static constexpr std::uint64_t any_stream = UINT64_MAX;

  struct batch {
    std::uint64_t stream, epoch;
    std::size_t bytes;
    block_list blocks;
  };
  struct checkpoint {
    std::uint64_t epoch;
    std::size_t bytes;
    mark event;
  };
  struct timeline {
    std::uint64_t passed = 0;  ///< Its uses up to this epoch have finished.
    std::uint64_t last_free = 0;
    std::size_t held_bytes = 0, unmarked_bytes = 0;
    std::size_t abandoned_bytes = 0;  ///< Its share of unfenced_bytes_.
    std::vector<checkpoint> checkpoints;
    std::list<batch> batches;
  };
  using timeline_map = std::unordered_map<std::uint64_t, timeline>;

  timeline* find(std::uint64_t stream) const noexcept {
    return recent_ != nullptr && recent_->first == stream ? &recent_->second : look_up(stream);
  }
  timeline& timeline_of(std::uint64_t stream) {
    timeline* known = find(stream);
    return known != nullptr ? *known : add_timeline(stream);
  }
  timeline* look_up(std::uint64_t stream) const noexcept;
  timeline& add_timeline(std::uint64_t stream);
  timeline_map::iterator settle(timeline_map::iterator entry) noexcept;

  // Invariant: a stream has a timeline while it has an unfinished use. Its batches are in the order of their
  // epochs, and none has passed. The byte counts are the sums over the batches and timelines.
  std::uint64_t epoch_ = 1, fenced_epoch_ = 0, last_unordered_free_ = 0;
  timeline_map timelines_;
  mutable timeline_map::value_type* recent_ = nullptr;  // Most calls name the stream of the one before.
  std::list<batch> finished_;
  std::size_t held_bytes_ = 0, unfenced_bytes_ = 0, unordered_bytes_ = 0;
};

}  // namespace berth::core
