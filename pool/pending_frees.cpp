#include "pool/pending_frees.hpp"

#include <algorithm>
#include <utility>

namespace berth::core {
namespace {

/// Bounds a stream's events and the cost of polling them. A later mark covers all that an earlier one does.
constexpr std::size_t most_checkpoints = 8;
/// Small batches are joined up to this, which a thread's cache can take over whole.
constexpr std::size_t joined_batch_bytes = 256 * KiB;
/// What an abandoned stream counts for at least, so that a great many of them also bring on a fence.
constexpr std::size_t abandoned_stream_bytes = 16 * KiB;

}  // namespace

void pending_frees::hold(std::uint64_t stream, block_list&& blocks) {
  if (blocks.empty()) return;
  std::size_t bytes = 0;
  for (extent const& each : blocks) bytes += each.bytes;
  timeline& own = timeline_of(stream);
  std::list<batch>& batches = own.batches;
  if (!batches.empty() && batches.back().epoch == epoch_ && batches.back().bytes + bytes <= joined_batch_bytes) {
    batches.back().blocks.insert(batches.back().blocks.end(), blocks.begin(), blocks.end());
    batches.back().bytes += bytes;
  } else {
    batches.push_back({stream, epoch_, bytes, {}});
    batches.back().blocks = std::move(blocks);
  }
  own.last_free = epoch_;
  own.held_bytes += bytes;
  held_bytes_ += bytes;
  if (stream == 0) unfenced_bytes_ += bytes;
}

bool pending_frees::is_epoch_finished(std::uint64_t epoch) const noexcept {
  if (epoch <= fenced_epoch_) return true;
  return last_unordered_free_ <= fenced_epoch_ &&
         std::ranges::all_of(timelines_, [epoch](auto const& entry) { return epoch <= entry.second.passed; });
}

pending_frees::block_list pending_frees::take_finished() noexcept {
  if (finished_.empty()) return {};
  block_list blocks =
      std::move(finished_.back().blocks);  // The newest is likeliest to be in the processor's cache.
  held_bytes_ -= finished_.back().bytes;
  finished_.pop_back();
  return blocks;
}

pending_frees::open_mark pending_frees::begin_mark(std::uint64_t stream) {
  assert(stream != 0);
  timeline& own = timeline_of(stream);
  open_mark made{{stream, epoch_++}, std::exchange(own.unmarked_bytes, 0), nullptr};
  unfenced_bytes_ -= std::exchange(own.abandoned_bytes, 0);
  if (own.checkpoints.size() >= most_checkpoints) {
    checkpoint& newest = own.checkpoints.back();
    made.bytes += newest.bytes;
    if (newest.event.use_count() == 1) made.event = std::move(newest.event);
    own.checkpoints.pop_back();
  }
  return made;
}

void pending_frees::finish_mark(open_mark made) noexcept {
  timeline* own = find(made.covered.stream);
  if (own == nullptr) return;  // A fence has overtaken it.
  auto const add_checkpoint = [&] {
    own->checkpoints.push_back({made.covered.epoch, made.bytes, std::move(made.event)});
  };
  if (made.event != nullptr && succeeds(add_checkpoint)) return;
  own->unmarked_bytes += made.bytes;
  abandon(made.covered.stream);
}

std::vector<std::vector<pending_frees::mark>> pending_frees::unfinished_marks(std::uint64_t stream) const {
  std::vector<std::vector<mark>> marks;
  auto const add = [&marks](timeline const& own) {
    if (own.checkpoints.empty()) return;
    marks.emplace_back().reserve(own.checkpoints.size());
    for (checkpoint const& each : own.checkpoints) marks.back().push_back(each.event);
  };
  if (stream == 0) {
    for (auto const& each : timelines_) add(each.second);
  } else if (timeline const* own = find(stream)) {
    add(*own);
  }
  return marks;
}

void pending_frees::advance(std::uint64_t stream) noexcept {
  if (stream == 0) {
    for (auto each = timelines_.begin(); each != timelines_.end();) each = settle(each);
  } else if (auto const own = timelines_.find(stream); own != timelines_.end()) {
    settle(own);
  }
}

void pending_frees::abandon(std::uint64_t stream) noexcept {
  timeline* own = stream != 0 ? find(stream) : nullptr;
  if (own == nullptr) return;
  std::uint64_t marked = own->passed;
  for (checkpoint const& each : own->checkpoints) marked = std::max(marked, each.epoch);
  if (own->last_free <= marked) return;
  std::size_t bytes = own->unmarked_bytes;
  for (batch const& each : own->batches) bytes += each.epoch > marked ? each.bytes : 0;
  bytes = std::max(bytes, abandoned_stream_bytes);
  unfenced_bytes_ += bytes - std::exchange(own->abandoned_bytes, bytes);
}

std::uint64_t pending_frees::begin_fence() noexcept {
  unfenced_bytes_ = 0;
  for (auto& each : timelines_) each.second.abandoned_bytes = 0;
  return epoch_++;
}

void pending_frees::finish_fence(std::uint64_t epoch) noexcept {
  fenced_epoch_ = std::max(fenced_epoch_, epoch);
  if (last_unordered_free_ <= fenced_epoch_) unordered_bytes_ = 0;
  advance(0);
}

std::size_t pending_frees::tied_bytes() const noexcept {
  std::size_t bytes = unordered_bytes_;
  for (auto const& [stream, own] : timelines_) {
    bytes += own.unmarked_bytes;
    for (checkpoint const& each : own.checkpoints) bytes += each.bytes;
  }
  return bytes;
}

void pending_frees::validate(std::vector<extent>& places) const {
  std::size_t held = 0;
  auto const add = [&](batch const& each) {
    for (extent const& block : each.blocks) held += block.bytes;
    places.insert(places.end(), each.blocks.begin(), each.blocks.end());
  };
  std::for_each(finished_.begin(), finished_.end(), add);
  for (auto const& [stream, own] : timelines_) {
    std::uint64_t before = own.passed + 1;
    for (batch const& each : own.batches) {
      require_invariant(std::exchange(before, each.epoch) <= each.epoch, "unfinished batches are in order");
      add(each);
    }
  }
  require_invariant(held == held_bytes_, "the pending blocks add up");
}

pending_frees::timeline* pending_frees::look_up(std::uint64_t stream) const noexcept {
  auto const found = timelines_.find(stream);
  if (found == timelines_.end()) return nullptr;
  recent_ = const_cast<timeline_map::value_type*>(&*found);
  return &recent_->second;
}

pending_frees::timeline& pending_frees::add_timeline(std::uint64_t stream) {
  timeline& made = timelines_[stream];
  made.passed = epoch_ - 1;  // It would not have been dropped with an earlier use unfinished.
  return made;
}

/// Hands on a timeline's finished batches, and drops it if nothing is left. Gives the next one.
pending_frees::timeline_map::iterator pending_frees::settle(timeline_map::iterator entry) noexcept {
  timeline& own = entry->second;
  own.passed = std::max(own.passed, fenced_epoch_);
  for (checkpoint const& each : own.checkpoints) {
    if (each.event->is_known_done()) own.passed = std::max(own.passed, each.epoch);
  }
  auto const has_passed = [passed = own.passed](checkpoint const& each) { return each.epoch <= passed; };
  own.checkpoints.erase(std::remove_if(own.checkpoints.begin(), own.checkpoints.end(), has_passed),
                        own.checkpoints.end());
  while (!own.batches.empty() && own.batches.front().epoch <= own.passed) {
    own.held_bytes -= own.batches.front().bytes;
    finished_.splice(finished_.end(), own.batches, own.batches.begin());
  }
  if (own.last_free > own.passed) return std::next(entry);
  unfenced_bytes_ -= own.abandoned_bytes;
  recent_ = nullptr;
  return timelines_.erase(entry);
}

}  // namespace berth::core
