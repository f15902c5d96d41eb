#include "pool/address_heap.hpp"

#include "platform/errors.hpp"

namespace berth::core {

bool address_heap::take_at(extent wanted, region const& home) {
  index const found = nodes_.empty() ? none : starting_at(wanted.start);
  if (found == none || nodes_[found].home != &home || nodes_[found].free.bytes < wanted.bytes) return false;
  carve(found, wanted);
  return true;
}

void address_heap::give(extent freed, region& home) {
  assert(freed.bytes > 0 && freed.bytes % granule == 0);
  if (nodes_.empty()) make_room();
  assert(starting_at(freed.start) == none && ending_at(freed.end()) == none);
  index const left = ending_at(freed.start);
  index const right = starting_at(freed.end());
  bool const joins_left = nodes_[left].home == &home;
  bool const joins_right = nodes_[right].home == &home;
  if (!joins_left && !joins_right && unused_ == none) make_room();
  if (joins_right) freed.bytes += nodes_[right].free.bytes;
  if (!joins_left) return joins_right ? reshape(right, freed) : add(freed, &home);
  if (joins_right) remove(right);
  reshape(left, {nodes_[left].free.start, nodes_[left].free.bytes + freed.bytes});
}

void address_heap::remove_region(region const& home) noexcept {
  for (unsigned bin = next_bin(0); bin < bin_count; bin = next_bin(bin + 1)) {
    for (index current = bins_[bin]; current != none;) {
      index const next = nodes_[current].next;
      if (nodes_[current].home == &home) remove(current);
      current = next;
    }
  }
}

void address_heap::validate(std::vector<extent>& places) const {
  for (unsigned bin = 0; bin < bin_count; ++bin) {
    require_invariant((next_bin(bin) == bin) == (bins_[bin] != none), "the heap knows which bins are filled");
    for (index each = bins_[bin]; each != none; each = nodes_[each].next) {
      node const& found = nodes_[each];
      require_invariant(bin_of(found.free.bytes) == bin, "a free extent is in the bin of its size");
      require_invariant(starting_at(found.free.start) == each && ending_at(found.free.end()) == each,
                        "a free extent can be found by both its ends");
      require_invariant(nodes_[starting_at(found.free.end())].home != found.home, "free neighbours are joined");
      places.push_back(found.free);
    }
  }
}

address_heap::placement address_heap::carve(index from, extent taken) {
  extent const whole = nodes_[from].free;
  region* const home = nodes_[from].home;
  assert(whole.start <= taken.start && taken.end() <= whole.end());
  extent const before{whole.start, taken.start - whole.start};
  extent const after{taken.end(), whole.end() - taken.end()};
  if (before.bytes != 0 && after.bytes != 0) {
    if (unused_ == none) make_room();
    reshape(from, before);
    add(after, home);
  } else if (taken.bytes == whole.bytes) {
    remove(from);
  } else {
    reshape(from, before.bytes != 0 ? before : after);
  }
  return {taken.start, home};
}

/// Doubles the nodes and the hash tables, or throws and changes nothing.
void address_heap::make_room() {
  auto const in_use = static_cast<index>(nodes_.size());
  index const count = in_use == 0 ? 8 : 2 * in_use;
  std::vector<index> starts(std::size_t{4} * count), ends(starts.size());
  nodes_.resize(count);
  by_start_ = std::move(starts);
  by_end_ = std::move(ends);
  hash_bits_ = floor_log2(by_start_.size());
  for (index each = count - 1; each != none; --each) {
    if (each < in_use) {
      link_start(each);
      link_end(each);
    } else {
      nodes_[each].next = unused_;
      unused_ = each;
    }
  }
}

void address_heap::add(extent free, region* home) noexcept {
  index const made = unused_;
  unused_ = nodes_[made].next;
  nodes_[made].free = free;
  nodes_[made].home = home;
  link_start(made);
  link_end(made);
  enter_bin(made);
}

void address_heap::remove(index leaving) noexcept {
  unlink_start(leaving);
  unlink_end(leaving);
  leave_bin(leaving);
  nodes_[leaving].next = unused_;
  unused_ = leaving;
}

/// Requires that one of its ends stays.
void address_heap::reshape(index changing, extent free) noexcept {
  node& own = nodes_[changing];
  bool const keeps_start = own.free.start == free.start;
  assert(keeps_start || own.free.end() == free.end());
  keeps_start ? unlink_end(changing) : unlink_start(changing);
  own.free = free;
  keeps_start ? link_end(changing) : link_start(changing);
  bool const is_alone = own.previous == none && own.next == none;
  if (is_alone && own.bin == bin_of(free.bytes)) return;
  leave_bin(changing);
  enter_bin(changing);
}

// A bin is sorted by size and address, so that placement does not depend on the order of earlier frees. In a
// crowded one that would take too long, and only its front is.
void address_heap::enter_bin(index entering) noexcept {
  node& own = nodes_[entering];
  own.bin = bin_of(own.free.bytes);
  own.previous = none;
  own.next = bins_[own.bin];
  for (int steps = 0; own.next != none && steps < 8; ++steps) {
    extent const& other = nodes_[own.next].free;
    if (other.bytes != own.free.bytes ? other.bytes > own.free.bytes : other.start > own.free.start) break;
    own.previous = own.next;
    own.next = nodes_[own.next].next;
  }
  (own.previous != none ? nodes_[own.previous].next : bins_[own.bin]) = entering;
  nodes_[own.next].previous = entering;
  filled_[own.bin / 64] |= std::uint64_t{1} << own.bin % 64;
}

void address_heap::leave_bin(index leaving) noexcept {
  node const& own = nodes_[leaving];
  (own.previous != none ? nodes_[own.previous].next : bins_[own.bin]) = own.next;
  nodes_[own.next].previous = own.previous;
  if (bins_[own.bin] == none) filled_[own.bin / 64] &= ~(std::uint64_t{1} << own.bin % 64);
}

address_heap::index address_heap::starting_at(address start) const noexcept {
  index each = by_start_[hash_to_bits(start, hash_bits_)];
  while (each != none && nodes_[each].free.start != start) each = nodes_[each].next_by_start;
  return each;
}

address_heap::index address_heap::ending_at(address end) const noexcept {
  index each = by_end_[hash_to_bits(end, hash_bits_)];
  while (each != none && nodes_[each].free.end() != end) each = nodes_[each].next_by_end;
  return each;
}

void address_heap::link_start(index entering) noexcept {
  index& first = by_start_[hash_to_bits(nodes_[entering].free.start, hash_bits_)];
  nodes_[entering].next_by_start = first;
  first = entering;
}

void address_heap::link_end(index entering) noexcept {
  index& first = by_end_[hash_to_bits(nodes_[entering].free.end(), hash_bits_)];
  nodes_[entering].next_by_end = first;
  first = entering;
}

void address_heap::unlink_start(index leaving) noexcept {
  index* link = &by_start_[hash_to_bits(nodes_[leaving].free.start, hash_bits_)];
  while (*link != leaving) link = &nodes_[*link].next_by_start;
  *link = nodes_[leaving].next_by_start;
}

void address_heap::unlink_end(index leaving) noexcept {
  index* link = &by_end_[hash_to_bits(nodes_[leaving].free.end(), hash_bits_)];
  while (*link != leaving) link = &nodes_[*link].next_by_end;
  *link = nodes_[leaving].next_by_end;
}

}  // namespace berth::core
