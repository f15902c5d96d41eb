#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

namespace berth::core {

/// Graphs that never run at once, and that may each use any memory of the others'.
class graph_family {
 public:
  /// Whoever makes it counts as a member, until it leaves. Joining requires that some member has not left.
  void join() noexcept { members_.fetch_add(1, std::memory_order_relaxed); }
  void leave() noexcept { members_.fetch_sub(1, std::memory_order_release); }
  bool is_over() const noexcept { return members_.load(std::memory_order_acquire) == 0; }

  /// Work outside the graphs may have used some of the memory that they share.
  void note_outside_use() noexcept { has_outside_use_ = true; }
  bool has_outside_use() const noexcept { return has_outside_use_; }

 private:
  std::atomic<std::size_t> members_{1};
  std::atomic<bool> has_outside_use_{false};
};

/// Tells when a captured graph, all its instances and all their launches are gone, and so is its family.
class graph_life {
 public:
  bool is_over() const noexcept {
    return has_ended_.load(std::memory_order_acquire) && (family() == nullptr || family()->is_over());
  }
  void end() noexcept {
    if (family() != nullptr) family()->leave();
    has_ended_.store(true, std::memory_order_release);
  }

  graph_family* family() const noexcept { return family_.load(std::memory_order_acquire); }

  /// Requires that it is still being captured. Only the first call counts.
  void join(std::shared_ptr<graph_family> const& family) noexcept {
    graph_family* none = nullptr;
    if (!family_.compare_exchange_strong(none, family.get())) return;
    family->join();
    family_share_ = family;
  }

 private:
  // Invariant: family_share_ keeps family_ alive.
  std::atomic<bool> has_ended_{false};
  std::atomic<graph_family*> family_{nullptr};
  std::shared_ptr<graph_family> family_share_;
};

using graph_list = std::vector<std::shared_ptr<graph_life>>;

inline bool are_all_over(graph_list const& graphs) noexcept {
  return std::ranges::all_of(graphs, &graph_life::is_over);
}

/// A place in a capture: after the work that one stream has added so far.
struct capture_point {
  std::shared_ptr<graph_life> graph;  ///< Null if the capture has failed, so that no graph will come of it.
  std::uint64_t stream = 0;           ///< Tells the capture's streams apart.
  std::vector<void*>
      last_nodes;  ///< What that stream's next work will depend on. A null node stands for the end of the capture.
  void* handle = nullptr;  ///< The stream, as the caller named it.
  /// The thread has another capture open, so either may be the body of a conditional node in the other.
  bool may_be_nested = false;
  bool has_programmatic_edge = false;  ///< The next work may start before one of last_nodes has finished.
};

/// Says which earlier places in a capture the graph orders before a stream's next work.
class capture_ancestry {
 public:
  virtual bool follows(capture_point const& earlier) const noexcept = 0;

 protected:
  ~capture_ancestry() = default;
};

}  // namespace berth::core
