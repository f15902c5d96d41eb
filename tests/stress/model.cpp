#include "model.hpp"

#include "../rig/cuda_objects.hpp"
#include "../rig/host_failure.hpp"
#include "block_model.hpp"

#include <berth/buffer.hpp>
#include <berth/device_allocator.hpp>
#include <berth/managed_allocator.hpp>
#include <berth/memory_kind.hpp>
#include <berth/pinned_allocator.hpp>

#include <algorithm>
#include <cmath>
#include <deque>
#include <list>
#include <optional>
#include <random>
#include <shared_mutex>
#include <thread>

namespace model {

using rig::KiB;
using rig::MiB;

enum class allocation_mode { stream_ordered, pooled, waiting };

struct live_block {
  void* start;
  std::size_t bytes;
  allocation_mode mode;
  std::shared_ptr<rig::stream> stream;  ///< All work on the block is queued there.
  std::uint32_t pattern;
  bool is_from_capture;
};

/// What the threads share.
template <class Pool>
struct shared_state {
  Pool pool;
  block_model live_ranges;
  std::shared_mutex suspension_mutex;  ///< Held exclusively while the pool is suspended.
  std::mutex exchange_mutex;
  std::optional<live_block> exchanged_block;
};

template <class Pool>
class worker {
  static constexpr bool is_on_device = std::is_same_v<Pool, berth::device_pool>;
  using plain_allocator =
      std::conditional_t<is_on_device, berth::device_allocator<char>,
                         std::conditional_t<std::is_same_v<Pool, berth::pinned_pool>, berth::pinned_allocator<char>,
                                            berth::managed_allocator<char>>>;
  using buffer = berth::buffer<char, berth::stream_ordered<plain_allocator>>;

 public:
  worker(shared_state<Pool>& shared, model_options const& options, unsigned index)
      : shared_(shared), pool_(shared.pool), options_(options), random_(options.seed * 1000 + index) {
    for (auto& stream : streams_) stream = std::make_shared<rig::stream>();
  }

  void run(std::size_t operation_count) {
    struct operation {
      void (worker::*perform)();
      unsigned weight;
    };
    unsigned const rare = options_.rare_weight;
    operation const operations[] = {{&worker::allocate_or_free, 6000},    {&worker::run_streams, 500},
                                    {&worker::use_on_second_stream, 200}, {&worker::exchange_block, 200},
                                    {&worker::check_pool, 60 * rare},     {&worker::capture_graph, 150 * rare},
                                    {&worker::launch_graph, 100},         {&worker::destroy_graphs, 60 * rare},
                                    {&worker::resize_buffer, 40 * rare},  {&worker::replace_stream, 20},
                                    {&worker::control_pool, 20 * rare},   {&worker::fork_child, 3 * rare},
                                    {&worker::suspend_and_resume, rare}};
    std::vector<unsigned> weights;
    for (operation const& entry : operations) weights.push_back(entry.weight);
    std::discrete_distribution<std::size_t> choose{weights.begin(), weights.end()};

    cudaSetDevice(0);
    rig::relaxed_mode const relaxed;  // So that the test's own waits leave other threads' captures valid.
    for (std::size_t step = 0; step < operation_count; ++step) {
      auto const perform = operations[choose(random_)].perform;
      std::shared_lock lock{shared_.suspension_mutex, std::defer_lock};
      if (perform != &worker::suspend_and_resume) lock.lock();
      std::optional<rig::host_failure> failure;
      if (options_.injects_host_failures && pick(8) == 0)
        failure.emplace(pick(pick(2) == 0 ? 3 : 20), pick(2) == 0);
      try {
        (this->*perform)();
      } catch (std::bad_alloc const&) {  // NOLINT(bugprone-empty-catch): from the limit or an injected failure.
      } catch (std::exception const& error) {
        FAIL_CHECK(doctest::String{error.what()});
      }
    }
  }

  void finish() {
    while (!blocks_.empty()) free_block(take_random_block());
    if (auto const block = std::exchange(shared_.exchanged_block, std::nullopt)) free_block(*block);
    if (buffer_ && buffer_->capacity() != 0) shared_.live_ranges.remove(buffer_->data(), buffer_->capacity());
    buffer_.reset();
    graphs_.clear();
    family_graphs_.clear();
    family_.reset();
  }

 private:
  std::size_t pick(std::size_t bound) { return random_() % bound; }
  std::shared_ptr<rig::stream> const& pick_stream() { return streams_[pick(std::size(streams_))]; }

  /// Any number of bytes from 4 up, spread evenly over the orders of magnitude.
  std::size_t pick_size(std::size_t max_bytes) {
    double const exponent = std::uniform_real_distribution<>{}(random_);
    return static_cast<std::size_t>(4 * std::pow(static_cast<double>(max_bytes) / 4, std::sqrt(exponent)));
  }

  live_block allocate_block(allocation_mode mode, std::shared_ptr<rig::stream> const& stream) {
    std::size_t const bytes = pick_size(pick(8) == 0 ? options_.max_block_bytes : 128 * KiB);
    std::size_t const alignment = std::size_t{1} << pick(pick(20) == 0 ? 17 : 10);
    void* start = nullptr;
    if (mode == allocation_mode::stream_ordered) start = pool_.allocate(cudaStream_t{*stream}, bytes, alignment);
    if (mode == allocation_mode::pooled) start = pool_.allocate_sync(bytes, alignment);
    if (mode == allocation_mode::waiting)
      start = berth::detail::checked(berth_allocate_waiting(pool_.native_handle(), bytes, alignment));
    if (reinterpret_cast<std::uintptr_t>(start) % alignment != 0)
      FAIL_CHECK("a block is not aligned to " << alignment);
    shared_.live_ranges.add(start, bytes);
    live_block const block{
        start, bytes, mode, stream, static_cast<std::uint32_t>(random_()), stream == capture_stream_};
    if (is_on_device || block.is_from_capture) {
      rig::stamp(*stream, start, bytes, block.pattern);
    } else {
      rig::stamp_from_host(start, bytes, block.pattern);
    }
    return block;
  }

  live_block take_random_block() {
    std::swap(blocks_[pick(blocks_.size())], blocks_.back());
    live_block block = std::move(blocks_.back());
    blocks_.pop_back();
    return block;
  }

  void deallocate(live_block const& block) {
    shared_.live_ranges.remove(block.start, block.bytes);
    if (block.mode == allocation_mode::stream_ordered)
      pool_.deallocate(cudaStream_t{*block.stream}, block.start, block.bytes);
    if (block.mode == allocation_mode::pooled) pool_.deallocate_sync(block.start, block.bytes);
    if (block.mode == allocation_mode::waiting)
      berth_deallocate_waiting(pool_.native_handle(), block.start, block.bytes);
  }

  void free_block(live_block const& block) {
    rig::verify(*block.stream, block.start, block.bytes, block.pattern);
    deallocate(block);
  }

  void allocate_or_free() {
    if (blocks_.size() <= pick(60)) {
      // A free that waits leaves the device idle, and then nothing can race. So those are rare.
      allocation_mode const nonblocking_mode =
          pick(2) == 0 ? allocation_mode::pooled : allocation_mode::stream_ordered;
      blocks_.push_back(
          allocate_block(pick(100) == 0 ? allocation_mode::waiting : nonblocking_mode, pick_stream()));
      return;
    }
    live_block const block = take_random_block();
    if (block.mode == allocation_mode::waiting || pick(30) != 0) return free_block(block);
    rig::verify(*block.stream, block.start, block.bytes, block.pattern);
    block.stream->wait();
    shared_.live_ranges.remove(block.start, block.bytes);
    pool_.deallocate_idle(block.start, block.bytes);
  }

  void run_streams() {
    rig::delay(*pick_stream(), static_cast<int>(pick(200)));
    rig::let_run(pick(4) == 0 ? *capture_stream_ : *pick_stream(), pick(2) == 0 ? SIZE_MAX : pick(50));
  }

  /// Frees a block under work on a stream that is not ordered before the free.
  void use_on_second_stream() {
    if (blocks_.empty() || blocks_.back().is_from_capture) return;
    live_block const block = blocks_.back();
    cudaStream_t const second_stream = lasting_stream_;
    berth::order_after(second_stream, *block.stream);
    auto const record = pick(2) == 0 ? berth_record_use : berth_record_lasting_use;
    berth::detail::check(record(pool_.native_handle(), block.start, second_stream));
    blocks_.pop_back();
    rig::delay(second_stream, 100);
    rig::verify(second_stream, block.start, block.bytes, block.pattern);
    deallocate(block);
  }

  /// Leaves a block for another thread, and takes over the one that was left before.
  void exchange_block() {
    if (blocks_.empty() || blocks_.back().is_from_capture) return;
    std::lock_guard const lock{shared_.exchange_mutex};
    std::optional<live_block> const received = std::exchange(shared_.exchanged_block, blocks_.back());
    blocks_.pop_back();
    if (received) blocks_.push_back(*received);
  }

  void check_pool() {
    pool_.validate();
    berth::pool_statistics const statistics = pool_.statistics();
    if (statistics.used_bytes + statistics.pending_bytes > statistics.reserved_bytes) FAIL_CHECK(statistics);
    auto const snapshot = pool_.snapshot();
    for (live_block const& block : blocks_) {
      auto const matches = [&block](auto const& entry) {
        return entry.start == block.start && entry.bytes >= block.bytes;
      };
      if (std::ranges::none_of(snapshot.live, matches)) FAIL_CHECK("a live block is missing from a snapshot");
    }
  }

  /// Allocates blocks in a capture, and frees some of them there. The others stay live after the first launch.
  void capture_graph() {
    if (family_ == nullptr) family_.reset(berth::detail::checked(berth_graph_family_create()));
    bool const joins_family = pick(3) != 0;
    std::vector<live_block> outputs;
    auto const capture = [&] {
      try {
        if (joins_family) berth::detail::check(berth_graph_family_add(family_.get(), *capture_stream_));
        for (std::size_t step = pick(8); step-- > 0;) {
          outputs.push_back(allocate_block(allocation_mode::stream_ordered, capture_stream_));
          if (pick(8) == 0) rig::launch_programmatic(*capture_stream_);
          if (pick(8) == 0) free_block(allocate_block(allocation_mode::stream_ordered, pick_stream()));
          if (pick(2) == 0) continue;
          std::swap(outputs[pick(outputs.size())], outputs.back());
          free_block(outputs.back());
          outputs.pop_back();
        }
      } catch (std::bad_alloc const&) {  // NOLINT(bugprone-empty-catch): the capture must still end.
      }
    };
    auto& graphs = joins_family ? family_graphs_ : graphs_;
    graphs.emplace_back(*capture_stream_, capture).launch(*capture_stream_);
    blocks_.insert(blocks_.end(), outputs.begin(), outputs.end());
    if (graphs.size() > 3) graphs.pop_front();
  }

  /// A family's older graphs would overwrite the outputs of its newer ones, as in PyTorch.
  void launch_graph() {
    if (!graphs_.empty()) graphs_[pick(graphs_.size())].launch(*capture_stream_);
    if (!family_graphs_.empty()) family_graphs_.back().launch(*capture_stream_);
  }

  void destroy_graphs() {
    if (pick(3) == 0) return graphs_.clear();
    family_graphs_.clear();
    family_.reset();
  }

  void resize_buffer() {
    cudaStream_t const stream = lasting_stream_;
    if (!buffer_) buffer_ = std::make_unique<buffer>(typename buffer::allocator_type{stream, pool_});
    std::size_t kept_bytes = buffer_->size();
    if (buffer_->capacity() != 0) shared_.live_ranges.remove(buffer_->data(), buffer_->capacity());
    try {
      std::size_t const bytes =
          pick(2) == 0 ? pick_size(options_.max_block_bytes) : pick(options_.max_block_bytes / 2);
      if (pick(5) == 0) buffer_->reserve_addresses(options_.max_block_bytes);
      buffer_->resize(bytes);
      kept_bytes = std::min(kept_bytes, bytes);
      if (pick(3) == 0) buffer_->shrink_to_fit();
    } catch (std::bad_alloc const&) {  // NOLINT(bugprone-empty-catch): the contents must be intact then too.
    }
    if (buffer_->capacity() != 0) shared_.live_ranges.add(buffer_->data(), buffer_->capacity());
    if (kept_bytes >= 4) rig::verify(stream, buffer_->data(), kept_bytes, buffer_pattern_);
    if (buffer_->size() >= 4) rig::stamp(stream, buffer_->data(), buffer_->size(), ++buffer_pattern_);
  }

  void replace_stream() { streams_[pick(std::size(streams_))] = std::make_shared<rig::stream>(); }

  void control_pool() {
    std::size_t const choice = pick(5);
    std::size_t const max_bytes = options_.max_block_bytes;
    if (choice == 0) pool_.trim();
    if (choice == 1) pool_.reserve(pick_size(max_bytes));
    if (choice == 2) pool_.set_max_idle(pick(2) == 0 ? berth::unlimited : pick_size(max_bytes));
    if (choice == 3) pool_.set_limit(max_bytes * (pick(3) == 0 ? 3 : 64));
    if (choice == 4) pool_.reset_peaks();
  }

  /// The child frees its copies of the blocks, which must leave the parent's alone.
  void fork_child() {
    int const status = rig::status_of_forked([this] {
      for (live_block const& block : blocks_) pool_.deallocate_sync(block.start, block.bytes);
      return 0;
    });
    if (status != 0) FAIL_CHECK("a forked child ended with status " << status);
  }

  void suspend_and_resume() {
    if constexpr (is_on_device) {
      std::lock_guard const lock{shared_.suspension_mutex};
      try {
        pool_.suspend(berth::contents::keep);
        pool_.validate();
        pool_.resume();
      } catch (std::bad_alloc const&) {
        rig::host_failure const no_failure{SIZE_MAX, false};
        pool_.set_limit(options_.max_block_bytes * 64);
        pool_.resume();
      }
    }
  }

  shared_state<Pool>& shared_;
  Pool pool_;
  model_options const& options_;
  std::mt19937_64 random_;
  std::shared_ptr<rig::stream> streams_[3];
  std::shared_ptr<rig::stream> const capture_stream_ = std::make_shared<rig::stream>();
  rig::stream const lasting_stream_;
  std::vector<live_block> blocks_;
  std::unique_ptr<buffer> buffer_;
  std::uint32_t buffer_pattern_ = 0;
  std::unique_ptr<berth_graph_family, decltype(&berth_graph_family_release)> family_{nullptr,
                                                                                     berth_graph_family_release};
  std::deque<rig::graph> graphs_, family_graphs_;
};

}  // namespace model

template <class Pool>
void run_model(model_options const& options) {
  constexpr std::size_t round_count = 4;  // Each round has new threads.
  INFO("seed ", options.seed);
  model::shared_state<Pool> shared{
      Pool{berth::pool_options{.limit = options.max_block_bytes * 64}}, {}, {}, {}, {}};
  std::list<model::worker<Pool>> workers;
  for (unsigned index = 0; index < options.thread_count; ++index) workers.emplace_back(shared, options, index);
  for (std::size_t round = 0; round < round_count; ++round) {
    std::size_t const operation_count = options.operation_count / round_count;
    std::vector<std::jthread> threads;
    for (auto worker = std::next(workers.begin()); worker != workers.end(); ++worker)
      threads.emplace_back([worker, operation_count] { worker->run(operation_count); });
    workers.front().run(operation_count);
    threads.clear();
    rig::host_failure const no_failure{SIZE_MAX, false};
    shared.pool.validate();
    CHECK(shared.pool.statistics().requested_bytes == shared.live_ranges.count_bytes());
  }
  for (auto& worker : workers) worker.finish();
  rig::finish_cleanly();
  rig::host_failure const no_failure{SIZE_MAX, false};
  // The driver releases a graph's blocks a little after the graph.
  CHECK(rig::eventually([&shared] {
    shared.pool.trim();
    return shared.pool.statistics().reserved_bytes == 0;
  }));
  shared.pool.validate();
}

template void run_model<berth::device_pool>(model_options const&);
template void run_model<berth::pinned_pool>(model_options const&);
template void run_model<berth::managed_pool>(model_options const&);
