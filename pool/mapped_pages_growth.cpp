// How a block grows without a second one: into the addresses after it, or by showing its pages at new addresses.

#include "pool/mapped_pages.hpp"

#include <tuple>

namespace berth::core {

std::size_t mapped_pages::headroom_after(address end) const noexcept {
  auto const found = headroom_.find(end);
  return found != headroom_.end() ? found->second : 0;
}

mapped_pages::growth mapped_pages::extend(pool_lock& lock, extent block, request const& more,
                                          context const& owner) {
  range& home = *range_at(block.start);
  extent const added{block.end(), more.bytes};
  std::size_t const headroom = headroom_after(added.start);
  if (state_ != state::awake || home.is_dead) return growth::blocked;
  if (headroom == 0) {
    bool const is_free = added.end() <= home.span.end() && find_window<true>(home, added, more) != 0 &&
                         heaps_[home.kind].take_at(added, home);
    if (!is_free) return growth::blocked;
    return back(lock, home, added, more, owner) ? growth::done : growth::short_of_memory;
  }
  if (headroom < added.bytes) return growth::blocked;

  if (headroom != added.bytes) headroom_[added.end()] = headroom - added.bytes;
  auto whole_headroom = headroom_.extract(added.start);
  bool is_backed = false;
  std::exception_ptr const failure = failure_of([&] { is_backed = back(lock, home, added, more, owner); });
  if (is_backed) return growth::done;

  if (!heaps_[home.kind].take_at(added, home)) home.unlisted_bytes -= added.bytes;
  if (headroom != added.bytes) headroom_.erase(added.end());
  if (unmap_headroom(lock, home, {added.start, headroom})) {
    headroom_.insert(std::move(whole_headroom));
  } else {
    heaps_.give({added.start, headroom}, home);
  }
  if (failure) std::rethrow_exception(failure);
  return growth::short_of_memory;
}

address mapped_pages::move(pool_lock& lock, extent old, request wanted, std::size_t min_address_bytes,
                           std::size_t address_bytes, context const& owner, mover const& stream) {
  if (state_ != state::awake) return 0;
  drop_spare_mappings(lock);
  auto [window, target] = take_unmapped(lock, address_bytes);
  while (target == nullptr) {
    if (address_bytes == min_address_bytes) return 0;
    address_bytes = std::max(min_address_bytes, address_bytes / 4);
    std::tie(window, target) = take_unmapped(lock, address_bytes);
  }
  range& home = *target;
  range* const source = range_at(old.start);
  bool const can_share = can_share_pages(old, home);
  std::size_t const offset = can_share ? old.start - source->start_of(source->index_of(old.start)) : 0;
  extent const block{window.start + offset, wanted.bytes};

  std::vector<mapping> slots;
  std::vector<mapping> shared;
  std::vector<mapping> missing;
  try {
    slots = prepare_claim(home, block);
    shared.reserve(slots.capacity());
    missing.reserve(slots.capacity());
    headroom_[block.end()] = window.end() - block.end();
  } catch (...) {
    heaps_.give(window, home);
    throw;
  }
  if (offset != 0) heaps_.give({window.start, offset}, home);

  // The pages that the old block fills come along. Those at its ends may hold other blocks, so those parts are
  // copied.
  claim(home, block, &slots);
  for (mapping const& each : slots) {
    address const start = home.start_of(each.index);
    if (can_share && start >= block.start && start + home.page_bytes() <= block.start + old.bytes) {
      shared.push_back(
          {&home, each.index, source->slots[source->index_of(old.start + (start - block.start))].mapped});
    } else {
      missing.push_back(each);
    }
  }
  std::size_t const head = shared.empty() ? old.bytes : home.start_of(shared.front().index) - block.start;
  std::size_t const tail = head + (shared.size() << home.page_shift);

  wanted.is_frugal = true;  // The block is counted twice for now, which must not raise the budget for new pages.
  std::size_t shown = 0;
  bool has_moved = false;
  bool has_failed = false;
  std::exception_ptr const failure = failure_of([&] {
    if (!choose_pages(missing, block, wanted) || !map_all(lock, missing, block, owner)) return;
    reservation::transfer const asking{reserved_, lock};
    for (; shown < shared.size(); ++shown) {
      if (!map_page(shared[shown], has_failed)) return;
    }
    if (head != 0) stream.copy(block.start, {old.start, head});
    if (tail != old.bytes) stream.copy(block.start + tail, {old.start + tail, old.bytes - tail});
    has_moved = true;
  });

  if (has_failed) shared[shown].mapped->has_failed_to_map = true;
  use const so_far = stream.work_so_far();
  if (!has_moved) give(block, so_far);
  if (has_moved && old.bytes != 0) give(old, so_far);
  for (std::size_t i = 0; i < shown; ++i) {
    page& each = *shared[i].mapped;
    home.slots[shared[i].index] = {&each, 0};
    ++each.mappings;
    if (!has_moved) continue;
    each.taken_bytes = each.bytes;
    each.serves = home.start_of(shared[i].index);
  }
  home.mappings += shown;
  mappings_ += shown;
  reserved_.count_driver_calls(shown);
  if (failure) std::rethrow_exception(failure);
  peak_taken_bytes_ = std::max(peak_taken_bytes_, taken_bytes_);
  return has_moved ? block.start : 0;
}

/// Whole slots with no mapping, which hold `bytes` from any offset into the first.
std::pair<extent, mapped_pages::range*> mapped_pages::take_unmapped(pool_lock& lock, std::size_t bytes) {
  request const wanted{round_up(bytes, large_page) + large_page, granule};
  auto const place = [&wanted](extent free, region const& within) -> address {
    auto const& home = static_cast<range const&>(within);
    std::size_t first = home.index_of(free.start + home.page_bytes() - 1);
    for (std::size_t i = first; i < home.slots.size() && home.start_of(first) + wanted.bytes <= free.end(); ++i) {
      if (home.start_of(i) >= home.start_of(first) + wanted.bytes) break;
      if (home.slots[i].mapped != nullptr) first = i + 1;
    }
    return !home.is_dead && home.start_of(first) + wanted.bytes <= free.end() ? home.start_of(first) : 0;
  };
  address_heap::placement found;
  do {
    found = heaps_[zone::large].take(wanted.bytes, place);
  } while (found.start == 0 && add_range(lock, wanted));
  return {{found.start, wanted.bytes}, static_cast<range*>(found.home)};
}

/// Whether the pages under `block`, which may be empty, can be mapped into `target` too.
bool mapped_pages::can_share_pages(extent block, range const& target) const noexcept {
  range const* const source = range_at(block.start);
  if (source == nullptr || source->page_shift != target.page_shift) return false;
  for (std::size_t index = source->index_of(block.start); index <= source->index_of(block.end() - 1); ++index) {
    if (source->slots[index].mapped->has_failed_to_map) return false;
  }
  return true;
}

/// Unmaps the pages that a failed growth has left in a block's headroom, since other blocks will take them. No work
/// has used those mappings. Returns false if one remains.
bool mapped_pages::unmap_headroom(pool_lock& lock, range& home, extent headroom) noexcept {
  std::size_t const end = std::min(home.slots.size(), home.index_of(headroom.end()));
  for (std::size_t index = home.index_of(headroom.start - 1) + 1; index < end; ++index) {
    // Another thread may have found the mapping to be spare.
    for (backoff waiting; home.slots[index].mapped == &in_transfer_;) {
      reservation::transfer const transfer{reserved_, lock};
      waiting.pause();
    }
    auto const unmap = [&] {
      mapping const stray{&home, index, home.slots[index].mapped};
      if (stray.mapped != nullptr) unmap_all(lock, {&stray, 1});
    };
    // Without its headroom the block could not grow in place, so a failed call is repeated.
    if (!try_invoke_twice(unmap)) return false;
  }
  return true;
}

}  // namespace berth::core
