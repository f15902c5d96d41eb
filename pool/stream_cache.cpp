#include "pool/stream_cache.hpp"

#include "platform/errors.hpp"

#include <utility>

namespace berth::core {
namespace {

/// A stream that serves one request and goes earns nothing, and so leaves nothing that only a fence could free.
constexpr std::size_t unpaid_frees = 16;
/// A server's worker earns the most within a tenth of a second.
constexpr std::size_t budget_per_free = 2 * KiB;

}  // namespace

address stream_cache::cut_warm(std::size_t bytes) noexcept {
  if (warm_.bytes < bytes) return 0;
  note_allocation(bytes);
  return std::exchange(warm_, {warm_.start + bytes, warm_.bytes - bytes}).start;
}

extent stream_cache::offer_warm(extent block, bool may_join) noexcept {
  if (may_join && block.end() == warm_.start && block.bytes + warm_.bytes <= largest_warm_extent()) {
    warm_ = {block.start, block.bytes + warm_.bytes};
    return {};
  }
  bool const is_better =
      block.bytes >= smallest_warm_block && block.bytes > warm_.bytes && block.bytes <= largest_warm_extent();
  return is_better ? std::exchange(warm_, block) : block;
}

void stream_cache::add_ready(extent block) {
  assert(block.bytes <= largest_small_block && classify(block.bytes).bytes == block.bytes);
  bins_[classify(block.bytes).index].push_back(block.start);
  ready_bytes_ += block.bytes;
}

void stream_cache::add_held(extent block) {
  assert(!reuses_at_once_);
  held_.push_back(block);
  held_bytes_ += block.bytes;
}

pending_frees::block_list stream_cache::take_held() noexcept {
  pending_frees::block_list next;
  if (base_budget_ != 0) succeeds([&] { next.reserve(held_.size() + held_.size() / 4); });
  held_bytes_ = 0;
  return std::exchange(held_, std::move(next));
}

void stream_cache::review_budget(std::size_t share) noexcept {
  base_budget_ = frees_ > unpaid_frees ? std::min(share, frees_ * budget_per_free) : 0;
}

void stream_cache::validate(std::vector<extent>& places) const {
  std::size_t ready = 0;
  for (unsigned index = 0; index < small_class_count; ++index) {
    for (address const each : bins_[index]) ready += places.emplace_back(extent{each, bytes_of_class(index)}).bytes;
  }
  if (warm_.bytes != 0) places.push_back(warm_);
  std::size_t held = 0;
  for (extent const& each : held_) held += places.emplace_back(each).bytes;
  require_invariant(ready == ready_bytes_ && held == held_bytes_, "a cache's blocks add up");
}

}  // namespace berth::core
