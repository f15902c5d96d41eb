#include "pool/capture_table.hpp"

#include "pool/backing.hpp"

#include "platform/errors.hpp"

#include <algorithm>
#include <cassert>

namespace berth::core {

void add_graphs(graph_list& graphs, graph_list const& more) {
  for (auto const& each : more) {
    if (!each->is_over() && std::find(graphs.begin(), graphs.end(), each) == graphs.end()) graphs.push_back(each);
  }
}

void capture_table::hold(extent block, graph_list const& graphs) {
  held_.push_back({block, graphs});
  bytes_ += block.bytes;
}

void capture_table::offer(extent block, region const* home, graph_list const& graphs,
                          capture_point const& freed_at) {
  assert(freed_at.graph != nullptr);
  // A later free on the same stream follows an earlier one, so the two pieces can be one.
  auto const joins = [&](piece const& other) {
    return other.home == home && other.freed_at.graph == freed_at.graph &&
           other.freed_at.stream == freed_at.stream && other.freed_at.last_nodes == freed_at.last_nodes &&
           other.freed_at.may_be_nested == freed_at.may_be_nested && other.graphs == graphs;
  };
  auto const added = pieces_.emplace(block.start, piece{block.bytes, home, graphs, freed_at}).first;
  bytes_ += block.bytes;
  if (auto const next = std::next(added);
      next != pieces_.end() && next->first == block.end() && joins(next->second)) {
    added->second.bytes += next->second.bytes;
    pieces_.erase(next);
  }
  if (added == pieces_.begin()) return;
  auto& [previous_start, previous] = *std::prev(added);
  if (previous_start + previous.bytes != block.start || !joins(previous)) return;
  previous.bytes += added->second.bytes;
  pieces_.erase(added);
}

capture_table::reused capture_table::find(std::size_t bytes, std::size_t alignment, capture_point const& now,
                                          capture_ancestry const& ancestry) {
  extent const block{best_run(bytes, alignment, now, ancestry), bytes};
  if (block.start == 0) return {};
  // Splitting here leaves remove() nothing to allocate.
  for (address const boundary : {block.start, block.end()}) {
    auto& [start, offered] = *std::prev(pieces_.upper_bound(boundary));
    if (start == boundary || start + offered.bytes == boundary) continue;
    pieces_.emplace(boundary, offered).first->second.bytes = start + offered.bytes - boundary;
    offered.bytes = boundary - start;
  }
  reused result{block.start, {}};
  for (auto entry = pieces_.find(block.start); entry != pieces_.end() && entry->first < block.end(); ++entry)
    add_graphs(result.graphs, entry->second.graphs);
  return result;
}

void capture_table::remove(extent block) noexcept {
  pieces_.erase(pieces_.find(block.start), pieces_.lower_bound(block.end()));
  bytes_ -= block.bytes;
}

std::vector<extent> capture_table::collect_blocks() {
  auto const unneeded =
      std::ranges::partition(held_, [](held_block const& held) { return !are_all_over(held.graphs); });
  std::vector<extent> blocks;
  blocks.reserve(unneeded.size());
  for (held_block const& held : unneeded) bytes_ -= blocks.emplace_back(held.block).bytes;
  held_.erase(unneeded.begin(), unneeded.end());
  return blocks;
}

void capture_table::validate(std::vector<extent>& places) const {
  std::size_t bytes = 0;
  for (held_block const& each : held_) bytes += places.emplace_back(each.block).bytes;
  for (auto const& [start, each] : pieces_) bytes += places.emplace_back(extent{start, each.bytes}).bytes;
  require_invariant(bytes == bytes_, "the graphs' blocks add up");
}

address capture_table::best_run(std::size_t bytes, std::size_t alignment, capture_point const& now,
                                capture_ancestry const& ancestry) const {
  extent best{0, SIZE_MAX};
  extent run;
  region const* home = nullptr;
  graph_family const* const family = now.graph->family();
  auto const end_run = [&] {
    if (run.bytes < best.bytes && round_up(run.start, alignment) + bytes <= run.end()) best = run;
  };
  for (auto const& [start, each] : pieces_) {
    if (each.home != nullptr && each.home->is_dead) continue;
    bool const is_in_family =
        family != nullptr && each.freed_at.graph->family() == family && each.freed_at.stream == now.stream;
    // A conditional node's body runs beside the other branches of its graph.
    bool const takes_turns = ((is_serial_ && !each.has_outside_use()) || is_in_family) &&
                             !each.freed_at.may_be_nested && !now.may_be_nested;
    if (each.freed_at.graph == now.graph ? !ancestry.follows(each.freed_at) : !takes_turns) continue;
    if (start != run.end() || each.home != home) {
      end_run();
      run = {start, 0};
      home = each.home;
    }
    run.bytes += each.bytes;
  }
  end_run();
  return round_up(best.start, alignment);
}

}  // namespace berth::core
