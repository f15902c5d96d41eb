#include "platform/cuda/captures.hpp"

#include "platform/bytes.hpp"
#include "platform/cuda/event.hpp"
#include "platform/cuda/streams.hpp"

#include <algorithm>
#include <list>
#include <unordered_map>
#include <unordered_set>
#include <utility>

namespace berth::core {
namespace {

constexpr char const* tracking_a_graph = "tie a block to a graph";

/// The graphs that may use a freed block, and that have no graph_life because the host had no memory for one.
std::atomic<std::size_t> untracked_graph_count{0};

/// CUDA destroys a graph's user object once the graph, its instances and their launches are gone.
CUuserObject create_user_object(void* data, CUhostFn on_destruction) {
  CUuserObject object = nullptr;
  check(driver().user_object_create(&object, data, on_destruction, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
        tracking_a_graph);
  return object;
}

/// One life for each capture, however many threads add to it.
class graph_lives {
 public:
  std::shared_ptr<graph_life> of(cuuint64_t capture, CUgraph graph) {
    std::lock_guard const lock{mutex_};
    if (auto known = lives_[capture].lock()) return known;
    for (auto each = lives_.begin(); lives_.size() > sweep_at_ && each != lives_.end();) {
      each = each->second.expired() ? lives_.erase(each) : std::next(each);
      if (each == lives_.end()) sweep_at_ = 2 * lives_.size() + 16;
    }
    auto life = watch(graph);
    lives_[capture] = life;
    return life;
  }

  graph_list list() {
    std::lock_guard const lock{mutex_};
    graph_list graphs;
    for (auto const& entry : lives_) {
      if (auto life = entry.second.lock()) graphs.push_back(std::move(life));
    }
    return graphs;
  }

 private:
  static std::shared_ptr<graph_life> watch(CUgraph graph) {
    using share = std::shared_ptr<graph_life>;
    auto life = std::make_shared<graph_life>();
    auto graphs_share = std::make_unique<share>(life);
    auto const on_destruction = [](void* held) { (*std::unique_ptr<share>{static_cast<share*>(held)})->end(); };
    CUuserObject object = create_user_object(graphs_share.get(), on_destruction);
    static_cast<void>(graphs_share.release());  // NOLINT(bugprone-unused-return-value): on_destruction owns it.
    CUresult const result = driver().graph_retain(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
    if (result != CUDA_SUCCESS) driver().user_object_release(object, 1);
    check(result, tracking_a_graph);
    return life;
  }

  std::mutex mutex_;
  std::unordered_map<cuuint64_t, std::weak_ptr<graph_life>> lives_;
  std::size_t sweep_at_ = 16;
};

/// The nodes that precede a moving point of a capture. Each is visited once as the capture grows.
class ancestor_set {
 public:
  explicit ancestor_set(bool crosses_programmatic_edges) noexcept
      : crosses_programmatic_edges_(crosses_programmatic_edges) {}

  void advance_to(std::vector<void*> const& last_nodes) try {
    // A program may replace a stream's dependencies. Then what was known no longer holds.
    if (!visit_from(last_nodes)) {
      nodes_.clear();
      visit_from(last_nodes);
    }
    last_nodes_ = last_nodes;
  } catch (...) {
    nodes_.clear();
    throw;
  }

  bool contains(void* node) const noexcept { return nodes_.contains(node); }
  bool has_met_programmatic_edge() const noexcept { return has_met_programmatic_edge_; }

 private:
  /// Says whether the walk met all the nodes at which the last one began.
  bool visit_from(std::vector<void*> unvisited) {
    std::unordered_set<void*> unmet{last_nodes_.begin(), last_nodes_.end()};
    while (!unvisited.empty()) {
      void* const node = unvisited.back();
      unvisited.pop_back();
      unmet.erase(node);
      if (nodes_.insert(node).second) append_dependencies(static_cast<CUgraphNode>(node), unvisited);
    }
    return unmet.empty();
  }

  /// Appends none if the driver fails.
  void append_dependencies(CUgraphNode node, std::vector<void*>& nodes) {
    auto const query = [node](CUgraphNode* sources, graph_edge* edges, std::size_t* count) {
      auto const with_edges = driver().node_dependencies_with_edges;
      return with_edges != nullptr ? with_edges(node, sources, edges, count)
                                   : driver().node_dependencies(node, sources, count);
    };
    std::size_t count = 0;
    if (query(nullptr, nullptr, &count) != CUDA_SUCCESS || count == 0) return;
    std::vector<CUgraphNode> sources(count);
    std::vector<graph_edge> edges(count);
    if (query(sources.data(), edges.data(), &count) != CUDA_SUCCESS) return;
    for (std::size_t index = 0; index < count; ++index) {
      has_met_programmatic_edge_ = has_met_programmatic_edge_ || edges[index].is_programmatic();
      if (crosses_programmatic_edges_ || !edges[index].is_programmatic()) nodes.push_back(sources[index]);
    }
  }

  bool crosses_programmatic_edges_;
  bool has_met_programmatic_edge_ = false;
  std::vector<void*> last_nodes_;
  std::unordered_set<void*> nodes_;
};

/// What one stream's next work follows. A programmatic edge lets a kernel start before its source has finished, so
/// it orders nothing after another stream's free. Within one stream it keeps the order of frees and allocations, as
/// it does outside a capture.
class stream_ancestry final : public capture_ancestry {
 public:
  void advance_to(capture_point const& point) {
    stream_ = point.stream;
    finished_nodes_.advance_to(point.has_programmatic_edge ? std::vector<void*>{} : point.last_nodes);
    has_programmatic_edges_ =
        has_programmatic_edges_ || point.has_programmatic_edge || finished_nodes_.has_met_programmatic_edge();
    if (has_programmatic_edges_) started_nodes_.advance_to(point.last_nodes);
  }

  bool follows(capture_point const& earlier) const noexcept override {
    bool const is_same_stream = earlier.stream == stream_;
    ancestor_set const& ancestors = is_same_stream && has_programmatic_edges_ ? started_nodes_ : finished_nodes_;
    return std::ranges::all_of(earlier.last_nodes, [&](void* node) {
      return node != nullptr ? ancestors.contains(node) : is_same_stream;
    });
  }

 private:
  std::uint64_t stream_ = 0;
  bool has_programmatic_edges_ = false;
  ancestor_set finished_nodes_{false}, started_nodes_{true};
};

/// A capture that this thread has seen. The user's stream may be gone by the time that we need to ask about it, so
/// a stream of our own joins the capture, adds nothing to it, and is asked instead.
class seen_capture {
 public:
  seen_capture(CUstream stream, cuuint64_t id, std::shared_ptr<graph_life> graph)
      : id_(id), graph_(std::move(graph)), owner_(started_context_of(stream)) {
    context_scope const scope{owner_};
    witness_ = stock_.take(owner_);
    if (witness_ == nullptr || may_be_capturing(witness_)) {
      check(driver().stream_create(&witness_, CU_STREAM_NON_BLOCKING), "create a stream");
    }
    hold_back(witness_, owner_, stream, owner_);
  }
  seen_capture(seen_capture const&) = delete;
  seen_capture& operator=(seen_capture const&) = delete;
  ~seen_capture() {
    if (generation_ == process::generation()) stock_.put_back(owner_, witness_);
  }

  cuuint64_t id() const noexcept { return id_; }
  std::shared_ptr<graph_life> const& graph() const noexcept { return graph_; }

  bool has_ended() const noexcept {
    return graph_->is_over() || generation_ != process::generation() || process::is_exiting() ||
           owner_.was_reset() || !may_be_capturing(witness_);
  }

  stream_ancestry& ancestry(std::uint64_t stream) { return ancestries_[stream]; }

 private:
  stock<CUstream>& stock_ = per_process<stock<CUstream>>();
  unsigned generation_ = process::generation();
  cuuint64_t id_;
  std::shared_ptr<graph_life> graph_;
  context owner_;
  CUstream witness_ = nullptr;
  std::unordered_map<std::uint64_t, stream_ancestry> ancestries_;
};

std::list<seen_capture>& this_threads_captures() {
  using list = std::list<seen_capture>;
  thread_local list* own = nullptr;
  static thread_exit_hook const hook{[](void* /*state*/) { delete std::exchange(own, nullptr); }};
  if (own == nullptr) hook.arm(own = new list);
  return *own;
}

}  // namespace

capture_point observe_capture(CUstream stream) {
  relaxed_capture const relaxed;
  CUstreamCaptureStatus status{};
  cuuint64_t id = 0;
  CUgraph graph = nullptr;
  CUgraphNode const* nodes = nullptr;
  std::size_t count = 0;
  graph_edge const* edges = nullptr;
  auto const with_edges = driver().capture_info_with_edges;
  check(with_edges != nullptr ? with_edges(stream, &status, &id, &graph, &nodes, &edges, &count)
                              : driver().capture_info(stream, &status, &id, &graph, &nodes, &count),
        "inspect a graph capture");
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return {};

  // Odd numbers stand for per-thread streams, which share one handle.
  capture_point place{nullptr,
                      stream == CU_STREAM_PER_THREAD ? 2 * thread_serial() + 1 : to_address(stream),
                      {nodes, nodes + count},
                      stream};
  place.has_programmatic_edge =
      edges != nullptr && std::ranges::any_of(edges, edges + count, &graph_edge::is_programmatic);
  auto& seen = this_threads_captures();
  auto known = std::find_if(seen.begin(), seen.end(), [id](seen_capture const& each) { return each.id() == id; });
  if (known == seen.end()) {
    seen.remove_if([](seen_capture const& each) { return each.has_ended(); });
    known = seen.emplace(seen.end(), stream, id, per_process<graph_lives>().of(id, graph));
    seen_captures::may_be_open_ = true;
  }
  place.graph = known->graph();
  place.may_be_nested =
      std::ranges::any_of(seen, [id](seen_capture const& other) { return other.id() != id && !other.has_ended(); });
  return place;
}

// If the driver fails too, the count never returns to zero.
void count_untracked_graph(CUstream stream) noexcept {
  ++untracked_graph_count;
  succeeds([stream] {
    relaxed_capture const relaxed;
    CUstreamCaptureStatus status{};
    cuuint64_t id = 0;
    CUgraph graph = nullptr;
    check(driver().capture_info(stream, &status, &id, &graph, nullptr, nullptr), tracking_a_graph);
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) {
      --untracked_graph_count;
      return;
    }
    CUuserObject object =
        create_user_object(&untracked_graph_count, [](void* /*count*/) { --untracked_graph_count; });
    check(driver().graph_retain(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE), tracking_a_graph);
  });
}

std::optional<graph_list> list_live_graphs() {
  if (untracked_graph_count != 0) return std::nullopt;
  return per_process<graph_lives>().list();
}

capture_ancestry const& ancestry_of(capture_point const& place) {
  auto& seen = this_threads_captures();
  auto const known =
      std::find_if(seen.begin(), seen.end(), [&](seen_capture const& each) { return each.graph() == place.graph; });
  stream_ancestry& ancestry = known->ancestry(place.stream);
  ancestry.advance_to(place);
  return ancestry;
}

bool seen_captures::is_any_open() noexcept {
  if (!may_be_open_) return false;
  auto& seen = this_threads_captures();
  seen.remove_if([](seen_capture const& capture) { return capture.has_ended(); });
  return may_be_open_ = !seen.empty();
}

graph_list seen_captures::list_open() {
  graph_list graphs;
  if (!is_any_open()) return graphs;
  for (seen_capture const& capture : this_threads_captures()) graphs.push_back(capture.graph());
  return graphs;
}

bool fail_own_capture() {
  if (!thread_has_context()) return false;
  relaxed_capture const restores_mode;
  if (restores_mode.was_relaxed_already()) return false;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
  check(driver().exchange_capture_mode(&mode), "change the capture mode");
  return driver().free(0) == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

}  // namespace berth::core
