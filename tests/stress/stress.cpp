#include "stress.hpp"

#include "../rig/subjects.hpp"
#include "block_model.hpp"

#include <berth/errors.hpp>
#include <berth/order_after.hpp>

#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <deque>
#include <iostream>
#include <list>
#include <mutex>
#include <random>
#include <thread>

namespace {

using namespace rig;

/// A stream, and each subject's allocator on it. Blocks share it, so it goes when the last of them does.
struct channel {
  stream own;
  std::vector<std::shared_ptr<allocator>> allocators;
  bool was_shared = false;  ///< Another thread may be using it, so it must not be captured.
};

struct live_block {
  std::shared_ptr<channel> home;
  block memory;
  std::size_t subject;
  std::uint32_t value;
};

/// What the threads share, the oracle included.
class world {
 public:
  world() {
    for (subject const& each : kinds) pools.push_back(each.make(nullptr, limited_to(limit_of(each))));
    asked_.resize(kinds.size());
  }

  static std::size_t limit_of(subject const& kind) {
    return kind.is(managed) ? 16 * MiB : kind.is(pinned) ? 64 * MiB : GiB;
  }

  void add(live_block const& made) {
    model_.add(made.memory.get(), made.memory.bytes);
    std::lock_guard const lock{mutex_};
    asked_[made.subject] += made.memory.bytes;
  }

  void retire(live_block& leaving) {
    leaving.memory.verify(leaving.home->own, leaving.value);
    model_.remove(leaving.memory.get(), leaving.memory.bytes);
    {
      std::lock_guard const lock{mutex_};
      asked_[leaving.subject] -= leaving.memory.bytes;
    }
    leaving.memory.free();
  }

  /// Leaves a block for another thread, and takes the one that was left before.
  std::unique_ptr<live_block> trade(std::unique_ptr<live_block> offered) {
    std::lock_guard const lock{mutex_};
    return std::exchange(traded_, std::move(offered));
  }

  /// Requires that no thread is at work.
  void check_totals() const {
    for (std::size_t i = 0; i < kinds.size(); ++i) {
      pools[i]->validate();
      if (kinds[i].is(own_pool)) CHECK_MESSAGE(pools[i]->statistics().requested_bytes == asked_[i], kinds[i].name);
    }
  }

  std::size_t reserved_bytes() const {
    std::size_t total = 0;
    for (auto const& each : pools) total += each->statistics().reserved_bytes;
    return total;
  }

  std::vector<subject> const kinds = subjects();
  std::vector<std::shared_ptr<allocator>> pools;

 private:
  block_model model_;
  std::mutex mutex_;
  std::vector<std::size_t> asked_;
  std::unique_ptr<live_block> traded_;
};

class worker {
 public:
  worker(world& shared, stress_plan const& plan, unsigned index)
      : world_(shared), plan_(plan), random_(plan.seed * 1000 + index), channels_(plan.streams_per_thread) {}

  void run(std::size_t operations) {
    if (has_gpu()) cudaSetDevice(0);
    for (std::size_t i = 0; i < operations; ++i) {
      try {
        step();
      } catch (berth::out_of_memory const&) {  // NOLINT(bugprone-empty-catch): the limits are tight on purpose.
      } catch (berth::device_error const& error) {
        if (!plan_.expects_errors) FAIL_CHECK(error.what());
      }
    }
  }

  void finish() {
    while (!blocks_.empty()) world_.retire(*pick_block());
    graphs_.clear();
    channels_.clear();
  }

 private:
  std::size_t below(std::size_t bound) { return random_() % bound; }

  void step() {
    std::size_t const roll = below(plan_.operations < 1000 ? 1000 : 10'000);  // Short runs need the rare steps too.
    if (roll < 3) return world_.pools[below(world_.pools.size())]->trim();
    if (roll < 6) return change_limit();
    if (roll < 20) return check_statistics();
    if (roll < 40) return channels_[below(channels_.size())].reset();
    if (roll < 60) return capture();
    if (roll < 90) return launch_graph();
    if (roll < 200) return pass_time();
    if (blocks_.size() <= below(plan_.operations < 1000 ? 12 : 160)) return allocate();
    if (roll % 16 == 0) return trade();
    if (roll % 16 == 1) return borrow();
    world_.retire(*pick_block());
  }

  std::shared_ptr<channel> pick_channel() {
    auto& chosen = channels_[below(channels_.size())];
    if (chosen != nullptr) return chosen;
    auto made = std::make_shared<channel>();
    for (auto const& each : world_.pools) made->allocators.push_back(each->on(made->own));
    return chosen = made;
  }

  std::unique_ptr<live_block> pick_block() {
    std::swap(blocks_[below(blocks_.size())], blocks_.back());
    auto chosen = std::move(blocks_.back());
    blocks_.pop_back();
    return chosen;
  }

  /// Frees that wait would keep the device idle, and then nothing could race. So they are rare.
  std::size_t pick_subject(unsigned wanted) {
    for (;;) {
      std::size_t const index = below(world_.kinds.size());
      subject const& kind = world_.kinds[index];
      bool const is_rare = kind.is(waits) || kind.is(managed);
      if (kind.is(wanted) && (!is_rare || below(plan_.operations < 1000 ? 2 : kind.is(waits) ? 300 : 30) == 0))
        return index;
    }
  }

  std::size_t pick_size(subject const& kind) {
    std::size_t const largest = below(100) != 0 || kind.is(managed) ? 64 * KiB
                                : kind.is(pinned)                   ? 4 * MiB
                                                                    : 96 * MiB;
    double const share = std::uniform_real_distribution<>{}(random_);
    return 4 * static_cast<std::size_t>(
                   std::pow(static_cast<double>(largest) / 4, below(2) == 0 ? share : std::sqrt(std::sqrt(share))));
  }

  std::unique_ptr<live_block> make_block(std::shared_ptr<channel> const& home, std::size_t subject) {
    auto const value = static_cast<std::uint32_t>(random_());
    std::unique_ptr<live_block> made{
        new live_block{home, block{home->allocators[subject], pick_size(world_.kinds[subject])}, subject, value}};
    world_.add(*made);
    return made;
  }

  void allocate() {
    auto const& made = *blocks_.emplace_back(make_block(pick_channel(), pick_subject(0)));
    made.memory.fill(world_.kinds[made.subject], made.home->own, made.value);
  }

  void trade() {
    auto offered = pick_block();
    if (!offered->home->was_shared) offered->home->was_shared = true;
    if (auto received = world_.trade(std::move(offered))) world_.retire(*received);
  }

  /// Uses a block on another stream.
  void borrow() {
    auto const other = pick_channel();
    live_block const& lent = *blocks_[below(blocks_.size())];
    berth::order_after(other->own, lent.home->own);
    lent.memory.verify(other->own, lent.value);
    try {
      berth::order_after(lent.home->own, other->own);
    } catch (berth::device_error const&) {
      other->own.wait();
      throw;
    }
  }

  void pass_time() {
    if (!has_gpu()) return;
    auto const chosen = pick_channel();
    delay(chosen->own, static_cast<int>(below(200)));
    let_run(pick_channel()->own, below(2) == 0 ? SIZE_MAX : below(50));
  }

  void capture() {
    auto const home = pick_channel();
    if (!has_gpu() || home->was_shared) return;
    std::exception_ptr failure;
    std::unique_ptr<live_block> temporary;
    auto const work = [&] {
      try {
        temporary = make_block(home, pick_subject(ordered));
        temporary->memory.stamp(home->own, temporary->value);
        world_.retire(*temporary);
      } catch (std::exception const&) {
        failure = std::current_exception();
      }
    };
    graphs_.emplace_back(std::piecewise_construct, std::forward_as_tuple(home->own, work),
                         std::forward_as_tuple(pick_channel()));
    if (graphs_.size() > 3) graphs_.pop_front();
    if (failure) std::rethrow_exception(failure);
  }

  void launch_graph() {
    if (graphs_.empty()) return;
    auto const& [chosen, launcher] = graphs_[below(graphs_.size())];
    chosen.launch(launcher->own);
  }

  void change_limit() {
    std::size_t const subject = pick_subject(own_pool);
    world_.pools[subject]->set_limit(world::limit_of(world_.kinds[subject]) >> (below(4) == 0 ? 2 : 0));
  }

  void check_statistics() {
    std::size_t const subject = pick_subject(own_pool);
    world_.pools[subject]->validate();
    auto const now = world_.pools[subject]->statistics();
    bool const adds_up = now.requested_bytes <= now.used_bytes && now.allocations >= now.frees &&
                         now.used_bytes + now.pending_bytes + now.largest_free_block <= now.reserved_bytes &&
                         now.used_bytes <= now.peak_used_bytes && now.reserved_bytes <= now.peak_reserved_bytes &&
                         now.peak_reserved_bytes <= limited_to(world::limit_of(world_.kinds[subject])).limit;
    if (!adds_up) FAIL_CHECK(world_.kinds[subject].name << " has statistics that do not add up:\n" << now);
  }

  world& world_;
  stress_plan const& plan_;
  std::mt19937_64 random_;
  std::vector<std::shared_ptr<channel>> channels_;
  std::vector<std::unique_ptr<live_block>> blocks_;
  std::deque<std::pair<graph, std::shared_ptr<channel>>> graphs_;
};

/// The figures swing with the work in flight, but a leak would lift all the last ones above all the first ones.
bool is_flat(std::vector<std::size_t> const& tenths) {
  return tenths.size() == 10 && *std::min_element(tenths.end() - 3, tenths.end()) <=
                                    *std::max_element(tenths.begin(), tenths.begin() + 3) / 10 * 11;
}

void check_nothing_is_left(world const& shared) {
  shared.check_totals();
  // The driver lets go of a graph's blocks a little after the graph.
  for (int tries = 0; tries < 200 && (tries == 0 || shared.reserved_bytes() != 0); ++tries) {
    if (tries > 1) std::this_thread::sleep_for(std::chrono::milliseconds{10});
    for (auto const& each : shared.pools) each->trim();
  }
  CHECK(shared.reserved_bytes() == 0);
}

}  // namespace

void run_stress(stress_plan const& plan) {
  INFO("seed ", plan.seed);
  world shared;
  std::list<worker> workers;
  for (unsigned i = 0; i < plan.threads; ++i) workers.emplace_back(shared, plan, i);
  if (plan.before_start) plan.before_start();
  std::size_t const rounds = plan.threads > 1 ? 10 : 1;
  std::vector<std::size_t> reserved;
  std::vector<std::size_t> host_heap;
  for (std::size_t round = 0; round < rounds; ++round) {
    std::vector<std::thread> threads;
    for (worker& each : workers) threads.emplace_back([&] { each.run(plan.operations / rounds / plan.threads); });
    for (std::thread& each : threads) each.join();
    if (plan.after_work) plan.after_work();
    shared.check_totals();
    finish_cleanly();
    if (!plan.reports) continue;
    auto const heap = mallinfo2();
    reserved.push_back(shared.reserved_bytes());
    host_heap.push_back(heap.uordblks + heap.hblkhd);
    std::cerr << "after " << (round + 1) * 10 << "%: " << reserved.back() / MiB << " MiB reserved, "
              << host_heap.back() / KiB << " KiB of host heap\n";
  }
  if (plan.reports) CHECK((is_flat(reserved) && is_flat(host_heap)));
  if (auto left = shared.trade(nullptr)) shared.retire(*left);
  for (worker& each : workers) each.finish();
  finish_cleanly();
  check_nothing_is_left(shared);
}
