// Reserved memory follows live memory.

#include "../rig/subjects.hpp"

#include <berth/device_pool.hpp>
#include <berth/pinned_allocator.hpp>
#include <berth/pinned_pool.hpp>
#include <berth/pooled.hpp>
#include <berth/tracked.hpp>

#include <fstream>
#include <future>
#include <list>
#include <thread>

using namespace rig;

namespace {

doctest::skip needs_exact_sizes() { return doctest::skip(has_red_zones()); }

/// The size of this process's address space, and how much of it is resident.
std::pair<std::size_t, std::size_t> process_memory() {
  std::size_t pages = 0;
  std::size_t resident = 0;
  std::ifstream{"/proc/self/statm"} >> pages >> resident;
  return {pages * 4 * KiB, resident * 4 * KiB};
}

}  // namespace

TEST_CASE("one thread allocates and another frees") {
  FOR_EACH_SUBJECT(kind, own_pool, managed) {
    stream const on;
    auto const from = kind.make(on);
    std::vector<block> handed;
    std::promise<void> turns[2][40];
    std::thread consumer{[&] {
      for (int round = 0; round < 40; ++round) {
        turns[0][round].get_future().wait();
        handed.clear();
        turns[1][round].set_value();
      }
    }};
    for (int round = 0; round < 40; ++round) {
      for (int i = 0; i < 100; ++i) handed.emplace_back(from, 256 * KiB);  // 1 GiB in all.
      turns[0][round].set_value();
      turns[1][round].get_future().wait();
      std::this_thread::sleep_for(std::chrono::milliseconds{2});  // The background thread needs a processor too.
    }
    consumer.join();
    CHECK(from->statistics().peak_reserved_bytes <= (kind.is(ordered) ? 400 : 700) * MiB);
  }
}

TEST_CASE("threads and streams come and go by the thousand") {
  FOR_EACH_SUBJECT(kind, own_pool, managed) {
    auto const from = kind.make(nullptr);
    auto const visit = [&] {
      stream const on;
      block{from->on(on), 512 * KiB}.stamp(on, 1);
      let_run(on, SIZE_MAX);
    };
    for (int i = 0; i < 1000; ++i) std::thread{visit}.join();
    for (int i = 0; i < 1000; ++i) visit();
    CHECK(from->statistics().peak_reserved_bytes <= (kind.is(ordered) && !has_red_zones() ? 64 : 400) * MiB);
    CHECK(from->statistics().used_bytes == 0);
    finish_cleanly();
  }
}

TEST_CASE("workers that have gone idle keep little, and the background thread takes that too" *
          needs_exact_sizes()) {
  FOR_EACH_SUBJECT(kind, own_pool, managed) {
    auto const from = kind.make(nullptr);
    std::promise<void> quit;
    std::shared_future<void> const quitting = quit.get_future();
    std::list<std::thread> workers;
    for (int i = 0; i < 200; ++i) {
      std::promise<void> done;
      auto turn = done.get_future();
      workers.emplace_back([&, done = std::move(done)]() mutable {
        stream const on;
        auto const own = from->on(on);
        for (std::size_t k = 0; k < 300; ++k) block{own, (k % 16 + 1) * 4 * KiB}.free();
        done.set_value();
        quitting.wait();
      });
      turn.wait();
      if (!kind.is(ordered)) std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
    // Of 2 GiB freed. With no stream, how much is held depends on when the background thread gets a processor.
    CHECK(from->statistics().peak_reserved_bytes <= (kind.is(ordered) ? 256 : 1024) * MiB);
    quit.set_value();
    for (std::thread& each : workers) each.join();
    from->validate();
  }
}

TEST_CASE("ever larger blocks, one at a time, leave no trail of idle memory" * needs_exact_sizes()) {
  FOR_EACH_SUBJECT(kind, own_pool, managed) {
    auto const from = kind.make(nullptr);
    for (std::size_t bytes = 8 * MiB; bytes <= 64 * MiB; bytes += MiB) {  // 2 GiB in all.
      block{from, bytes}.free();
      if (kind.is(deferred)) std::this_thread::sleep_for(std::chrono::milliseconds{5});
    }
    CHECK(from->statistics().peak_reserved_bytes <= 512 * MiB);
  }
}

TEST_CASE("a small survivor does not keep the memory that a large block had") {
  FOR_EACH_SUBJECT(kind, own_pool, managed) {
    auto const from = kind.make(nullptr);
    block{from, 200 * MiB}.free();
    block const survivors[] = {{from, 4 * KiB}, {from, 2 * MiB}};
    from->trim();
    CHECK(from->statistics().reserved_bytes <= 18 * MiB);
  }
}

TEST_CASE("scattered survivors do not make a request fail that is far within the limit" * needs_exact_sizes()) {
  FOR_EACH_SUBJECT(kind, own_pool, managed) {
    if (kind.is(on_host) && !has_gpu()) continue;  // Pageable memory comes only in slabs.
    constexpr std::size_t limit = 512 * MiB;
    auto const from = kind.make(nullptr, limited_to(limit));
    std::list<block> temporaries;
    std::list<block> survivors;
    for (int i = 0; i < 15; ++i) temporaries.emplace_back(from, limit / 16);
    temporaries.clear();
    for (int i = 0; i < 30; ++i) {
      survivors.emplace_back(from, i % 2 == 0 ? 64 * KiB : 2 * MiB + 1);
      temporaries.emplace_back(from, 13 * MiB);
    }
    temporaries.clear();
    CHECK_NOTHROW(block(from, limit / 2));
  }
}

TEST_CASE("a job that comes round again finds its mappings in place, in little more than its peak" *
          doctest::skip(!has_gpu() || has_red_zones())) {
  stream const on;
  auto const from = subjects(ordered | on_gpu_only | own_pool).front().make(on);
  block const held{from, 100 * MiB};
  auto const pass = [&](std::uint32_t value) {
    for (std::size_t const bytes : {400 * MiB, 500 * MiB, 600 * MiB}) {
      block first{from, bytes};
      block const plug{from, 70 * MiB};
      first.keep_busy(on, value);
      first.free();
      block{from, bytes + 90 * MiB}.stamp(on, value);  // Too large for the hole, whose pages must move.
    }
  };
  pass(1);
  pass(2);
  auto const before = from->statistics();
  pass(3);
  CHECK(from->statistics().driver_calls - before.driver_calls <= 9);  // An event for each free, at most.
  CHECK(before.peak_reserved_bytes <= before.peak_used_bytes / 100 * 106);
  finish_cleanly();
}

TEST_CASE("idle memory beyond max_idle goes back with no further call") {
  std::vector<std::shared_ptr<allocator>> pools;
  stream const on;
  FOR_EACH_SUBJECT(kind, own_pool) {
    berth::pool_options options;
    options.max_idle = 4 * MiB;
    block{pools.emplace_back(kind.make(on, options)), 32 * MiB}.stamp(on, 1);
  }
  for (auto const& each : pools) CHECK(eventually([&] { return each->statistics().reserved_bytes <= 4 * MiB; }));
  finish_cleanly();

  berth::pinned_pool pool;
  pool.deallocate(pool.allocate(64 * MiB), 64 * MiB);
  pool.set_max_idle(MiB);
  CHECK(pool.statistics().reserved_bytes == 0);
}

TEST_CASE("a pool's memory goes back when its last handle dies in a thread that has only freed" *
          needs_exact_sizes()) {
  if (!is_isolated()) return;
  using vector = std::vector<char, berth::pooled<berth::pinned_allocator<char>>>;
  vector(1, berth::pinned_pool{}).clear();
  std::size_t const before = process_memory().second;
  auto job = std::make_unique<vector>(256 * MiB, 1, berth::pinned_pool{});
  std::thread{[&job] { job.reset(); }}.join();
  CHECK(eventually([&] { return process_memory().second < before + 64 * MiB; }));
}

TEST_CASE("a hundred thousand short-lived labels use bounded host memory" * needs_exact_sizes()) {
  if (!is_isolated()) return;
  auto const before = process_memory();
  for (int i = 0; i < 100'000; ++i) {
    using counted = berth::tracked<std::allocator<int>>;
    std::vector<int, counted>(1, counted{"request " + std::to_string(i)}).clear();
  }
  CHECK(berth::tracked_labels().size() == 1024);
  CHECK(process_memory().second < before.second + 32 * MiB);
}

TEST_CASE("ten thousand device pools use little address space and host memory" *
          doctest::skip(!has_gpu() || has_red_zones())) {
  if (!is_isolated()) return;
  stream const on;
  auto const kind = subjects(ordered | on_gpu_only | own_pool).front();
  std::list<block> blocks;
  std::size_t const count = is_simulated() ? 3000 : 10'000;  // The simulated device has 8 GiB.
  blocks.emplace_back(kind.make(on), KiB);
  auto const started = process_memory();
  for (std::size_t i = 0; i < count; ++i) blocks.emplace_back(kind.make(on), KiB);
  CHECK(process_memory().first < started.first + count * 100 * MiB);
  CHECK(process_memory().second < started.second + count * 100 * KiB);
}

TEST_CASE("a job whose sizes drift gets back the blocks that its caches no longer hand out" *
          doctest::skip(!has_gpu() || has_red_zones())) {
  stream const on;
  auto const from = subjects(ordered | own_pool | on_gpu_only).front().make(on);
  std::vector<block> weights;
  weights.reserve(40);
  while (weights.size() < 40) weights.emplace_back(from, MiB);
  for (std::size_t bytes = 64 * KiB; bytes < MiB; bytes += bytes / 7) {
    std::vector<block> activations;
    activations.reserve(8 * MiB / bytes);
    while (activations.size() < 8 * MiB / bytes) activations.emplace_back(from, bytes);
  }
  CHECK(from->statistics().peak_reserved_bytes <= 60 * MiB);
}

TEST_CASE("a thread that frees another's blocks on the legacy stream records few events" * needs_gpu()) {
  berth::device_pool pool;
  void* const weights = pool.allocate(cudaStreamLegacy, 800 * MiB);
  std::vector<void*> activations(50);
  for (void*& each : activations) each = pool.allocate(cudaStreamLegacy, 4 * MiB);
  std::uint64_t const before = pool.statistics().driver_calls;
  std::thread{[&] {
    for (void* each : activations) pool.deallocate(cudaStreamLegacy, each, 4 * MiB);
  }}.join();
  CHECK(pool.statistics().driver_calls - before <= 2);
  pool.deallocate(cudaStreamLegacy, weights, 800 * MiB);
}
