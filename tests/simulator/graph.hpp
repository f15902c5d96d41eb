#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <set>
#include <thread>
#include <vector>

namespace simulator {

/// Work, and the ranges that it uses. `effect` runs with the machine locked.
struct operation {
  enum class kind { kernel, programmatic_kernel, copy, copy_between_devices };

  std::vector<std::pair<char const*, std::size_t>> ranges;
  std::function<void()> effect;
  kind what = kind::kernel;
};

struct graph_node {
  operation work;
  std::vector<graph_node*> dependencies;
};

using node_list = std::vector<graph_node*>;

/// The nodes, and all that come before them.
inline std::set<graph_node const*> ancestors_of(node_list unvisited) {
  std::set<graph_node const*> found;
  while (!unvisited.empty()) {
    graph_node const* each = unvisited.back();
    unvisited.pop_back();
    if (found.insert(each).second)
      unvisited.insert(unvisited.end(), each->dependencies.begin(), each->dependencies.end());
  }
  return found;
}

struct graph {
  std::uint64_t capture_id = 0;
  std::thread::id capturing_thread;
  bool is_global = true, is_relaxed = false;  ///< Its capture's mode.
  bool is_invalid = false;
  std::deque<graph_node> nodes;  ///< In an order in which they may run.
  std::vector<std::shared_ptr<void>> user_objects;

  /// False if the work uses a range that an earlier node does, with no path between the two.
  bool add(operation const& work, node_list& last_nodes) {
    auto const before = ancestors_of(last_nodes);
    bool is_ordered = true;
    for (graph_node const& other : nodes)
      is_ordered = is_ordered && (before.count(&other) != 0 || !conflict(work, other.work));
    last_nodes = {&nodes.emplace_back(graph_node{work, last_nodes})};
    return is_ordered;
  }

 private:
  static bool conflict(operation const& a, operation const& b) {
    for (auto const& [first, first_bytes] : a.ranges) {
      for (auto const& [second, second_bytes] : b.ranges) {
        if (first < second + second_bytes && second < first + first_bytes) return true;
      }
    }
    return false;
  }
};

}  // namespace simulator
