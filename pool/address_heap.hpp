#pragma once

#include "pool/size_class.hpp"

#include <array>
#include <cassert>
#include <vector>

namespace berth::core {

struct region;

/// Free address ranges, by best fit. Neighbours join if they lie in the same region, which means nothing else here.
/// Each call takes constant time, apart from the candidates that take() is told to pass over. Not thread-safe.
class address_heap {
 public:
  struct placement {
    address start = 0;
    region* home = nullptr;
  };

  /// Offers each free extent that is large enough to place(extent, region&), smallest first, until that gives an
  /// address for `bytes` within it. Gives no address if none does.
  template <class Place>
  placement take(std::size_t bytes, Place place) {
    for (unsigned bin = next_bin(bin_of(bytes)); bin < bin_count; bin = next_bin(bin + 1)) {
      unsigned refusals = 0;
      for (index each = bins_[bin]; each != none && refusals < most_refusals; each = nodes_[each].next) {
        node const& found = nodes_[each];
        if (found.free.bytes < bytes) continue;
        if (address const start = place(found.free, *found.home)) return carve(each, {start, bytes});
        ++refusals;
      }
    }
    return {};
  }

  /// Takes exactly these addresses, if a free extent of `home` starts with them.
  bool take_at(extent wanted, region const& home);

  /// Requires a whole number of granules, none of them free already. If it throws, nothing has changed.
  void give(extent freed, region& home);

  /// Removes each free extent of `home`, in time linear in the whole heap.
  void remove_region(region const& home) noexcept;

  /// Calls visit(extent, region&) for free extents, roughly the largest first, until it gives false.
  template <class Visit>
  void visit_descending(Visit visit) const {
    for (unsigned bin = bin_count; bin-- > 0;) {
      bool goes_on = true;
      for (index each = bins_[bin]; each != none; each = nodes_[each].next) {
        goes_on = visit(nodes_[each].free, *nodes_[each].home) && goes_on;
      }
      if (!goes_on) return;
    }
  }

  /// Throws std::logic_error unless the invariant holds. Adds each free extent to `places`.
  void validate(std::vector<extent>& places) const;

 private:
  using index = std::uint32_t;
  static constexpr index none = 0;
  static constexpr unsigned bin_count = classify(max_bytes).index + 1;
  /// Bounds the search where a great many small holes are of no use to the caller.
  static constexpr unsigned most_refusals = 32;

  struct node {
    extent free;
    region* home = nullptr;
    index previous = none, next = none;  // In its bin, or else in the list of unused nodes.
    index next_by_start = none, next_by_end = none;
    unsigned bin = 0;
  };

  /// A size's class, rounded down.
  static unsigned bin_of(std::size_t bytes) noexcept { return classify(bytes + 1).index - 1; }

  /// The first bin from `first` on that is not empty, or bin_count.
  unsigned next_bin(unsigned first) const noexcept {
    for (unsigned word = first / 64; word < filled_.size(); first = ++word * 64) {
      if (std::uint64_t const rest = filled_[word] >> first % 64) {
        return first + static_cast<unsigned>(__builtin_ctzll(rest));
      }
    }
    return bin_count;
  }

  placement carve(index from, extent taken);
  void make_room();
  void add(extent free, region* home) noexcept;
  void remove(index leaving) noexcept;
  void reshape(index changing, extent free) noexcept;
  void enter_bin(index entering) noexcept;
  void leave_bin(index leaving) noexcept;
  index starting_at(address start) const noexcept;
  index ending_at(address end) const noexcept;
  void link_start(index entering) noexcept;
  void link_end(index entering) noexcept;
  void unlink_start(index leaving) noexcept;
  void unlink_end(index leaving) noexcept;

  // Invariant: free extents are disjoint, and no two of one region touch. Each is in the bin of its size, and in
  // the hash chains of its start and its end. A bit of filled_ is set for each bin that is not empty.
  // The links are in the nodes because standard maps make each call three times as slow.
  std::vector<node> nodes_;  // The first stands for none, and takes the writes meant for a missing neighbour.
  index unused_ = none;
  std::array<index, bin_count> bins_{};
  std::array<std::uint64_t, (bin_count + 63) / 64> filled_{};
  unsigned hash_bits_ = 0;
  std::vector<index> by_start_, by_end_;
};

}  // namespace berth::core
