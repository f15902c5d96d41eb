// Where blocks go. Nothing here but grow() and back() reaches the driver.

#include "pool/mapped_pages.hpp"

#include "platform/checkers.hpp"

namespace berth::core {

address mapped_pages::take(request const& wanted) {
  if (state_ != state::awake) return 0;
  auto const [start, home] = heaps_.take(wanted, [&](extent free, region const& within) {
    return find_window<false>(static_cast<range const&>(within), free, wanted);
  });
  if (start != 0) claim(static_cast<range&>(*home), {start, wanted.bytes}, nullptr);
  return start;
}

address mapped_pages::grow(pool_lock& lock, request const& wanted, context const& owner) {
  if (state_ != state::awake) return 0;
  profiler_range const shown{"grow"};
  drop_spare_mappings(lock);
  address_heap::placement found;
  do {
    found = heaps_[wanted.home()].take(wanted.bytes, [&](extent free, region const& within) {
      return find_window<true>(static_cast<range const&>(within), free, wanted);
    });
  } while (found.start == 0 && add_range(lock, wanted));
  if (found.start == 0) return 0;

  return back(lock, static_cast<range&>(*found.home), {found.start, wanted.bytes}, wanted, owner) ? found.start : 0;
}

/// Puts pages under addresses that have been taken from the heap, or else returns those to it.
bool mapped_pages::back(pool_lock& lock, range& home, extent block, request const& wanted, context const& owner) {
  std::vector<mapping> missing;
  try {
    missing = prepare_claim(home, block);
  } catch (...) {
    heaps_.give(block, home);
    throw;
  }
  claim(home, block, &missing);
  bool is_backed = false;
  std::exception_ptr const failure =
      failure_of([&] { is_backed = choose_pages(missing, block, wanted) && map_all(lock, missing, block, owner); });
  if (!is_backed) unclaim(home, block, {});
  if (failure) std::rethrow_exception(failure);
  // Only here has the pool just collected its finished frees. At other times they would count towards the peak.
  peak_taken_bytes_ = std::max(peak_taken_bytes_, taken_bytes_);
  return is_backed;
}

void mapped_pages::give(extent block, use last) noexcept {
  range& home = *range_at(block.start);
  unclaim(home, block, last);
  if (headroom_.empty()) return;
  if (auto const kept = headroom_.extract(block.end())) heaps_.give({block.end(), kept.mapped()}, home);
}

void mapped_pages::list_memory(std::vector<extent>& places) const {
  for (page const& each : pages_) {
    if (each.has_memory) places.push_back({each.serves, each.bytes});
  }
}

std::size_t mapped_pages::largest_free_block() const {
  std::size_t idle[2] = {};  // Idle pages of one size can be mapped side by side.
  for (page const& each : pages_)
    idle[each.bytes > page_source::smallest_page ? 1 : 0] += each.is_idle() ? each.bytes : 0;
  std::size_t largest = std::max(idle[0], idle[1]);
  for (address_heap const& heap : heaps_) {
    heap.visit_descending([&largest](extent free, region const& within) {
      if (free.bytes <= largest) return false;
      auto const& home = static_cast<range const&>(within);
      std::size_t run = 0;
      for (std::size_t i = home.index_of(free.start); i < home.slots.size() && home.start_of(i) < free.end(); ++i) {
        page const* mapped = home.slots[i].mapped;
        auto const [from, to] = home.part_of(i, free);
        run = mapped != nullptr && mapped->serves == home.start_of(i) ? run + to - from : 0;
        largest = std::max(largest, run);
      }
      return true;
    });
  }
  return largest;
}

std::size_t mapped_pages::validate(std::vector<extent>& places) const {
  std::size_t const first_free = places.size();
  for (address_heap const& heap : heaps_) heap.validate(places);
  std::size_t unaccounted = 0;
  std::size_t mappings = 0;
  for (auto const& each : ranges_) {
    unaccounted += each->span.bytes - each->taken_bytes - each->unlisted_bytes;
    for (slot const& one : each->slots) mappings += one.mapped != nullptr ? 1 : 0;
  }
  for (std::size_t i = first_free; i < places.size(); ++i) unaccounted -= places[i].bytes;
  for (auto const& [end, bytes] : headroom_) unaccounted -= bytes;
  require_invariant(unaccounted == 0, "each address is free, taken or headroom");
  require_invariant(mappings == mappings_, "the mappings add up");

  std::size_t taken = 0;
  std::size_t bytes = 0;
  for (page const& each : pages_) {
    taken += each.taken_bytes;
    bytes += each.has_memory ? each.bytes : 0;
    mappings -= each.mappings;
    if (each.is_idle()) continue;
    range const* home = range_at(each.serves);
    require_invariant(home != nullptr && home->slots.at(home->index_of(each.serves)).mapped == &each &&
                          each.taken_bytes <= each.bytes,
                      "a page in use is mapped at the one address that it serves");
  }
  require_invariant(taken == taken_bytes_ && mappings == 0, "each taken byte is on a page");
  return bytes;
}

void mapped_pages::mark_dead() noexcept {
  for (auto const& each : ranges_) each->is_dead = true;
}

bool mapped_pages::has_dead_blocks() const noexcept {
  return std::any_of(ranges_.begin(), ranges_.end(),
                     [](auto const& each) { return each->is_dead && each->taken_bytes != 0; });
}

mapped_pages::range* mapped_pages::range_at(address at) const noexcept {
  for (auto const& each : ranges_) {
    if (each->span.contains(at)) return each.get();
  }
  return nullptr;
}

/// The first address in `free` at which each slot has a page that the request may use or, if MayMap, has none yet.
/// A window is checked from its end, so that one obstacle rules out as much as it can.
template <bool MayMap>
address mapped_pages::find_window(range const& home, extent free, request const& wanted) {
  if (home.is_dead) return 0;
  for (extent window{round_up(free.start, wanted.alignment), wanted.bytes}; window.end() <= free.end();) {
    std::size_t const first = home.index_of(window.start);
    std::size_t next = home.index_of(window.end() - 1) + 1;
    if (next > home.slots.size() && !MayMap) return 0;
    next = std::min(next, home.slots.size());
    std::uint64_t const search = ++searches_;
    std::size_t obstacle = 0;
    while (next > first && obstacle == 0) {
      page* const mapped = home.slots[--next].mapped;
      if (mapped == nullptr) {
        obstacle = MayMap ? 0 : home.page_bytes();
      } else if (mapped->seen_in == search || (!mapped->is_idle() && mapped->serves != home.start_of(next))) {
        obstacle = home.page_bytes();
      } else {
        mapped->seen_in = search;
        auto const [from, to] = home.part_of(next, window);
        obstacle = mapped->uses.obstacle(from, to, wanted.stream, pending_);
      }
    }
    if (obstacle == 0) return window.start;
    window.start = round_up(home.start_of(next) + obstacle, wanted.alignment);
  }
  return 0;
}

template address mapped_pages::find_window<true>(range const&, extent, request const&);

/// Allocates what claim() needs for a block whose slots may have no page, and returns its empty `missing` list.
std::vector<mapped_pages::mapping> mapped_pages::prepare_claim(range& home, extent block) {
  std::size_t const last = home.index_of(block.end() - 1);
  if (last >= home.slots.size()) home.slots.resize(last + 1);
  std::vector<mapping> missing;
  missing.reserve(last + 1 - home.index_of(block.start));
  return missing;
}

/// Counts a block on its pages. Slots that have none are set aside, and listed in `missing`.
void mapped_pages::claim(range& home, extent block, std::vector<mapping>* missing) noexcept {
  std::size_t const last = home.index_of(block.end() - 1);
  for (std::size_t i = home.index_of(block.start); i <= last; ++i) {
    page* const mapped = home.slots[i].mapped;
    if (mapped == nullptr) {
      missing->push_back({&home, i, nullptr});
      home.slots[i].mapped = &in_transfer_;
      continue;
    }
    assert(mapped->is_idle() || mapped->serves == home.start_of(i));
    auto const [from, to] = home.part_of(i, block);
    mapped->taken_bytes += to - from;
    mapped->serves = home.start_of(i);
  }
  home.taken_bytes += block.bytes;
  taken_bytes_ += block.bytes;
}

/// The reverse, which also returns the addresses to the heap.
void mapped_pages::unclaim(range& home, extent block, use last) noexcept {
  for (std::size_t i = home.index_of(block.start), end = home.index_of(block.end() - 1); i <= end; ++i) {
    slot& each = home.slots[i];
    if (each.mapped == &in_transfer_) {
      each.mapped = nullptr;
      continue;
    }
    auto const [from, to] = home.part_of(i, block);
    assert(each.mapped->serves == home.start_of(i) && each.mapped->taken_bytes >= to - from);
    if (last.epoch != 0) {
      each.mapped->uses.add(last, from, to, pending_);
      each.last_use = last.epoch;
    }
    each.mapped->taken_bytes -= to - from;
  }
  home.taken_bytes -= block.bytes;
  taken_bytes_ -= block.bytes;
  heaps_.give(block, home);
}

}  // namespace berth::core
