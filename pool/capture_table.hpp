#pragma once

#include "platform/bytes.hpp"
#include "platform/capture.hpp"

#include <map>
#include <vector>

namespace berth::core {

struct region;

/// Freed blocks that graphs may still use. Not thread-safe.
class capture_table {
 public:
  /// If graphs are `serial`, no two ever run at once, so one may use what another has freed. So may the graphs of
  /// one family, on one stream.
  explicit capture_table(bool serial) noexcept : is_serial_(serial) {}

  // If hold() or offer() throws, nothing has changed.

  /// Keeps a block until the graphs are gone. Work outside them may be using it too.
  void hold(extent block, graph_list const& graphs);

  /// Keeps a block that only the graphs have used. Work that follows `freed_at` may have it meanwhile.
  /// Offered neighbours of the same region can serve one request.
  void offer(extent block, region const* home, graph_list const& graphs, capture_point const& freed_at);

  struct reused {
    address start = 0;
    graph_list graphs;  ///< Those that used the memory before.
  };

  /// Finds offered memory for the work that comes next at `now`, by best fit. Returns no address if there is none.
  reused find(std::size_t bytes, std::size_t alignment, capture_point const& now, capture_ancestry const& ancestry);

  /// Requires the range that find() has just returned.
  void remove(extent block) noexcept;

  /// Removes the offered ranges whose graphs are all gone, and calls release(range, has_outside_use) for each. They
  /// have been split and joined, and so are not blocks.
  template <class Release>
  void collect_ranges(Release release) noexcept {
    std::erase_if(pieces_, [&](auto const& entry) {
      auto const& [start, offered] = entry;
      if (!are_all_over(offered.graphs)) return false;
      bytes_ -= offered.bytes;
      release(extent{start, offered.bytes}, offered.has_outside_use());
      return true;
    });
  }

  /// Removes the held blocks whose graphs are all gone. Work outside the graphs may still use them.
  std::vector<extent> collect_blocks();

  std::size_t bytes() const noexcept { return bytes_; }

  /// Throws std::logic_error unless the invariant holds. Adds each block to `places`.
  void validate(std::vector<extent>& places) const;

 private:
  struct held_block {
    extent block;
    graph_list graphs;
  };
  struct piece {
    std::size_t bytes;
    region const* home;
    graph_list graphs;
    capture_point freed_at;

    /// Whether work outside the graphs may have used it.
    bool has_outside_use() const noexcept {
      graph_family const* const family = freed_at.graph->family();
      return family != nullptr && family->has_outside_use();
    }
  };

  address best_run(std::size_t bytes, std::size_t alignment, capture_point const& now,
                   capture_ancestry const& ancestry) const;

  // Invariant: the blocks and pieces are disjoint, and bytes_ is their sum.
  bool is_serial_;
  std::vector<held_block> held_;
  std::map<address, piece> pieces_;
  std::size_t bytes_ = 0;
};

/// Adds those of `more` that are neither gone nor in `graphs` already.
void add_graphs(graph_list& graphs, graph_list const& more);

}  // namespace berth::core
