#include "pool/slabs.hpp"

#include "platform/checkers.hpp"
#include "pool/observer.hpp"

namespace berth::core {
namespace {

/// Registering more at once holds up other threads' launches for over a millisecond.
constexpr std::size_t usual_slab = 8 * MiB;
/// Pools with much live memory get slabs up to this, so that their ends waste little.
constexpr std::size_t largest_shared_slab = 64 * MiB;
/// Beyond that, a block may keep a slab of at most this many times its size from being released.
constexpr std::size_t slab_per_block = 8;

}  // namespace

address slabs::take(request const& wanted) {
  auto const [start, home] = heaps_.take(wanted, [&](extent free, region const& within) {
    return place_in(static_cast<slab const&>(within), free, wanted);
  });
  if (start != 0) claim(static_cast<slab&>(*home), wanted.bytes);
  return start;
}

address slabs::grow(pool_lock& lock, request const& wanted, context const& owner) {
  profiler_range const shown{"grow"};
  std::size_t const least = wanted.bytes + (wanted.alignment > granule ? wanted.alignment : 0);
  // Pages are aligned enough for all but the rarest request, so only then is the slab padded.
  for (std::size_t const needed : {wanted.alignment > host_page ? least : wanted.bytes, least}) {
    std::size_t const usual = std::max(needed, slab_bytes_for(wanted));
    std::size_t const bytes = wanted.is_frugal || usual > reserved_.room() ? needed : usual;
    auto const is_known = [this](extent fresh) {
      auto const next = slabs_.lower_bound(fresh.start);
      return slab_at(fresh.start) != nullptr || (next != slabs_.end() && next->first < fresh.end());
    };
    auto node = make_node<slab_map>();
    extent const span{allocate_fresh(lock, reserved_, source_, bytes, owner, is_known), bytes};
    if (span.start == 0) return 0;
    if (observer_.has_checker()) {
      reservation::transfer const telling{reserved_, lock};
      observer_.note_slab(span, owner);
    }
    node.mapped() = {{span, wanted.home(), 0, owner}, {}};
    add(std::move(node));
    if (address const start = take(wanted)) return start;
  }
  return 0;
}

void slabs::give(extent block, use last) noexcept {
  slab& home = *slab_at(block.start);
  assert(block.end() <= home.span.end() && block.bytes <= home.taken_bytes);
  if (last.epoch != 0) home.uses.add(last, block.start - home.span.start, block.end() - home.span.start, pending_);
  heaps_.give(block, home);
  home.taken_bytes -= block.bytes;
  taken_bytes_ -= block.bytes;
  if (home.is_dead) dead_taken_bytes_ -= block.bytes;
  if (home.taken_bytes != 0) return;
  idle_bytes_ += home.span.bytes;
  if (home.unlisted_bytes == 0) return;
  heaps_.remove_region(home);
  heaps_.give(home.span, home);
}

void slabs::release(pool_lock& lock, std::size_t keep) {
  for (auto each = slabs_.begin(); each != slabs_.end() && idle_bytes_ != 0;) {
    slab& found = each->second;
    bool const is_wanted = !found.is_dead && (reserved_.bytes() <= keep || !found.uses.is_finished(pending_));
    if (found.taken_bytes != 0 || is_wanted) {
      ++each;
      continue;
    }
    profiler_range const shown{"release"};
    heaps_.remove_region(found);
    auto node = slabs_.extract(each);
    slab const& leaving = node.mapped();
    idle_bytes_ -= leaving.span.bytes;
    if (leaving.kind == zone::small) small_slab_bytes_ -= leaving.span.bytes;
    try {
      reservation::transfer const returning{reserved_, lock};
      observer_.forget_slab(leaving.span);
      source_.release(leaving.span, leaving.owner, false);
    } catch (...) {
      add(std::move(node));
      throw;
    }
    reserved_.count_driver_calls(1);
    reserved_.give_back(leaving.span.bytes, leaving.is_dead);
    each = slabs_.upper_bound(leaving.span.start);
  }
}

void slabs::list_memory(std::vector<extent>& places) const {
  for (auto const& each : slabs_) places.push_back(each.second.span);
}

std::size_t slabs::largest_free_block() const {
  std::size_t largest = 0;
  for (address_heap const& heap : heaps_) {
    heap.visit_descending([&largest](extent free, region const& within) {
      if (within.is_dead) return true;
      largest = std::max(largest, free.bytes);
      return false;
    });
  }
  return largest;
}

std::size_t slabs::validate(std::vector<extent>& places) const {
  std::size_t const first_free = places.size();
  for (address_heap const& heap : heaps_) heap.validate(places);
  std::size_t free = 0;
  for (std::size_t i = first_free; i < places.size(); ++i) free += places[i].bytes;
  std::size_t bytes = 0;
  std::size_t taken = 0;
  std::size_t idle = 0;
  for (auto const& [start, each] : slabs_) {
    bytes += each.span.bytes;
    taken += each.taken_bytes;
    free += each.unlisted_bytes;
    idle += each.taken_bytes == 0 ? each.span.bytes : 0;
  }
  require_invariant(taken == taken_bytes_ && idle == idle_bytes_ && taken + free == bytes,
                    "each byte of a slab is free or taken");
  return bytes;
}

void slabs::mark_dead() noexcept {
  for (auto& [start, each] : slabs_) {
    if (each.is_dead) continue;
    each.is_dead = true;
    dead_taken_bytes_ += each.taken_bytes;
    reserved_.write_off(each.span.bytes);
  }
}

slabs::slab* slabs::slab_at(address at) const noexcept {
  auto const after = slabs_.upper_bound(at);
  if (after == slabs_.begin()) return nullptr;
  slab const& found = std::prev(after)->second;
  return found.span.contains(at) ? const_cast<slab*>(&found) : nullptr;
}

address slabs::place_in(slab const& home, extent free, request const& wanted) const {
  bool const is_too_large =
      home.span.bytes > std::max(largest_shared_slab, slab_per_block * (wanted.bytes + wanted.alignment));
  if (home.is_dead || (is_too_large && home.kind != zone::room)) return 0;
  for (address start = round_up(free.start, wanted.alignment); start + wanted.bytes <= free.end();) {
    std::size_t const offset = start - home.span.start;
    std::size_t const obstacle = home.uses.obstacle(offset, offset + wanted.bytes, wanted.stream, pending_);
    if (obstacle == 0) return start;
    start = round_up(home.span.start + obstacle, wanted.alignment);
  }
  return 0;
}

std::size_t slabs::slab_bytes_for(request const& wanted) const noexcept {
  if (wanted.is_for_room) return 0;
  std::size_t const for_crowd = std::min(live_bytes_ / 16, largest_shared_slab);
  std::size_t const for_request =
      wanted.home() == zone::small ? std::max(MiB, small_slab_bytes_ / 4) : 4 * wanted.bytes;
  std::size_t const bytes =
      std::max(std::min(for_request, usual_slab), wanted.home() == zone::small ? for_crowd / 8 : for_crowd);
  // The driver cuts smaller device allocations from 2 MiB pages, and an IPC handle stands for the whole page.
  bool const fills_pages =
      !source_.traits().is_host_accessible && reserved_.limit() >= 8 * page_source::smallest_page;
  return round_up(std::min(bytes, reserved_.limit() / 8), fills_pages ? page_source::smallest_page : host_page);
}

void slabs::add(slab_map::node_type node) noexcept {
  node.key() = node.mapped().span.start;
  slab& added = slabs_.insert(std::move(node)).position->second;
  heaps_.give(added.span, added);
  idle_bytes_ += added.span.bytes;
  if (added.kind == zone::small) small_slab_bytes_ += added.span.bytes;
}

void slabs::claim(slab& home, std::size_t bytes) noexcept {
  if (home.taken_bytes == 0) idle_bytes_ -= home.span.bytes;
  home.taken_bytes += bytes;
  taken_bytes_ += bytes;
}

}  // namespace berth::core
