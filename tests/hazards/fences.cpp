// Frees that name no stream, the background thread, and calls that must never wait.

#include "../rig/subjects.hpp"

#include <berth/device_pool.hpp>
#include <berth/pinned_pool.hpp>

#include <algorithm>
#include <atomic>
#include <deque>
#include <future>
#include <mutex>
#include <thread>

using namespace rig;

TEST_CASE("pooled frees come back through the background thread, and no caller waits" * needs_gpu()) {
  FOR_EACH_SUBJECT(kind, deferred, managed) {
    stream const first;
    stream const second;
    auto const from = kind.make(first);
    std::vector<block> batch;
    batch.reserve(40);
    for (int i = 0; i < 40; ++i) batch.emplace_back(from, MiB).stamp(first, 1);
    delay(first);
    for (block const& each : batch) each.verify(first, 1);
    batch.clear();
    CHECK(eventually([&] { return !is_busy(first); }));  // On the simulator, only a fence does that.
    for (int i = 0; i < 40; ++i) batch.emplace_back(from, MiB).fill(kind, second, 2);
    CHECK((from->statistics().waits == 0 || under_compute_sanitizer()));
    finish_cleanly();
  }
}

TEST_CASE("pooled blocks that are freed under running work are not reused before it ends" * needs_gpu()) {
  FOR_EACH_SUBJECT(kind, deferred, managed) {
    stream const streams[2];
    auto const from = kind.make(nullptr);
    for (std::uint32_t round = 0; round < 300; ++round) {
      block const passing{from, MiB};
      cudaStream_t on = streams[round % 2];
      passing.fill(kind, on, round);
      delay(on, 200);
      passing.verify(on, round);
    }
    finish_cleanly();
  }
}

TEST_CASE("a pooled allocation under a mutex that a host function takes does not deadlock" * needs_gpu()) {
  FOR_EACH_SUBJECT(kind, deferred | pinned) {
    if (is_simulated()) continue;  // There a host function stalls every call, so that no pool could grow.
    struct queue {
      std::timed_mutex mutex;
      std::deque<block> in_flight;
      std::atomic<bool> was_locked_out{false};
    } shared;
    auto const retire = [](void* state) {
      auto& own = *static_cast<queue*>(state);
      std::unique_lock const lock{own.mutex, std::chrono::seconds{own.was_locked_out ? 0 : 5}};
      lock ? own.in_flight.pop_front() : own.was_locked_out.store(true);
    };
    stream const on;
    auto const from = kind.make(on);
    for (int sent = 0; sent < 500 && !shared.was_locked_out; ++sent) {
      {
        std::lock_guard const lock{shared.mutex};
        shared.in_flight.emplace_back(from, MiB);
      }
      REQUIRE_CUDA(cudaLaunchHostFunc(on, retire, &shared));
    }
    on.wait();
    CHECK_FALSE(shared.was_locked_out);
  }
}

TEST_CASE("no allocation on a stream waits for another stream's work" * needs_gpu()) {
  FOR_EACH_SUBJECT(kind, ordered | own_pool, managed) {
    stream const unrelated;
    stream const own[5];
    auto const from = kind.make(nullptr);
    delay(unrelated, 1);
    unrelated.wait();
    std::promise<void> opened;
    auto const gate = [](void* promise) {
      if (!is_simulated())
        static_cast<std::promise<void>*>(promise)->get_future().wait_for(std::chrono::seconds{20});
    };
    REQUIRE_CUDA(cudaLaunchHostFunc(unrelated, gate, &opened));
    for (cudaStream_t on : std::vector<cudaStream_t>{own[0], own[1], own[2], own[3], own[4], nullptr,
                                                     cudaStreamLegacy, cudaStreamPerThread}) {
      for (std::size_t bytes = KiB; bytes < 64 * MiB; bytes += bytes / 2) block{from->on(on), bytes}.free();
    }
    if (has_gpu()) graph{own[0], [&] { block{from->on(own[0]), 8 * MiB}.free(); }};  // NOLINT(bugprone-unused-raii)
    block{from->on(own[0]), 8 * MiB}.free();
    // Under a checker the pool has slabs, and the background thread waits before it releases a trail of them.
    CHECK((is_busy(unrelated) || has_red_zones()));
    CHECK((from->statistics().waits == 0 || has_red_zones()));
    CHECK((from->statistics().peak_reserved_bytes < 256 * MiB || has_red_zones()));
    opened.set_value();
    finish_cleanly();
  }
}

TEST_CASE("a block that is known to be idle is reused at once" * doctest::skip(has_red_zones())) {
  berth::pinned_pool pool;
  for (std::size_t const bytes : {KiB, 8 * MiB}) {
    void* first = pool.allocate(bytes);
    pool.deallocate_idle(first, bytes);
    void* second = pool.allocate(bytes);
    CHECK(second == first);
    pool.deallocate_idle(second, bytes);
  }
  CHECK((pool.statistics().waits == 0 && pool.statistics().pending_bytes == 0));
  pool.validate();
}

TEST_CASE("a block that is called idle is still kept from the work of its last owner" * needs_gpu()) {
  for (std::size_t const bytes : {KiB, 8 * MiB}) {
    stream const first;
    stream const second;
    berth::device_pool pool;
    for (std::uint32_t round = 0; round < 40; ++round) {  // Until the stream has earned a cache.
      void* used = pool.allocate(cudaStream_t{first}, bytes);
      stamp(first, used, bytes, round);
      delay(first, 500);
      verify(first, used, bytes, round);
      pool.deallocate(cudaStream_t{first}, used, bytes);
    }
    pool.deallocate_idle(pool.allocate(cudaStream_t{first}, bytes), bytes);
    void* next = pool.allocate(cudaStream_t{second}, bytes);
    stamp(second, next, bytes, 99);
    pool.deallocate(cudaStream_t{second}, next, bytes);
    finish_cleanly();
  }
}

TEST_CASE("record_use delays a block's reuse, and holds up neither stream" * needs_gpu()) {
  for (std::size_t const bytes : {KiB, 8 * MiB}) {
    stream const home;
    berth::device_pool pool;
    void* shared = pool.allocate(cudaStream_t{home}, bytes);
    {
      stream const other;
      pool.record_use(shared, cudaStream_t{other});
      stamp(other, shared, bytes, 1);
      delay(other);
      verify(other, shared, bytes, 1);
    }
    no_waiting const checked;
    pool.deallocate(cudaStream_t{home}, shared, bytes);
    CHECK_FALSE(is_busy(home));
    void* next = pool.allocate(cudaStream_t{home}, bytes);
    CHECK(next != shared);
    stamp(home, next, bytes, 2);
    pool.deallocate(cudaStream_t{home}, next, bytes);
    no_waiting{false};  // NOLINT(bugprone-unused-raii)
    finish_cleanly();
    pool.trim();
    CHECK(pool.statistics().reserved_bytes == 0);
    int local = 0;
    CHECK_THROWS_AS(pool.record_use(&local, cudaStream_t{home}), std::invalid_argument);
  }
}

TEST_CASE("a block with a lasting second stream waits for both streams, and for no other" * needs_gpu()) {
  for (std::size_t const bytes : {KiB, 8 * MiB}) {
    for (bool const is_home_slower : {false, true}) {
      stream const home;
      stream const other;
      stream const third;
      stream const bystander;
      berth::device_pool pool;
      auto* const shared = static_cast<char*>(pool.allocate(cudaStream_t{home}, bytes));
      REQUIRE(berth_record_lasting_use(pool.native_handle(), shared, other) == BERTH_SUCCESS);
      stream const& slower = is_home_slower ? home : other;
      stamp(slower, shared, bytes, 1);
      delay(slower);
      verify(slower, shared, bytes, 1);
      delay(bystander, 300'000);
      pool.deallocate(cudaStream_t{home}, shared, bytes);
      (is_home_slower ? other : home).wait();

      std::vector<void*> later(2 * MiB / bytes + 2);
      for (void*& each : later) stamp(third, each = pool.allocate(cudaStream_t{third}, bytes), KiB, 2);
      slower.wait();
      while (later.size() < 8 * MiB / bytes + 8) later.push_back(pool.allocate(cudaStream_t{third}, bytes));
      CHECK((std::count(later.begin(), later.end(), shared) == 1 || has_red_zones()));
      CHECK((is_busy(bystander) || !is_simulated()));
      for (void* each : later) pool.deallocate(cudaStream_t{third}, each, bytes);
      finish_cleanly();
      pool.validate();
    }
  }
}

TEST_CASE("an allocation at the limit waits for a block that a lasting second stream still uses" * needs_gpu()) {
  stream const on;
  stream const second_stream;
  berth::device_pool pool{berth::pool_options{.limit = 12 * MiB}};
  void* const first = pool.allocate(cudaStream_t{on}, 8 * MiB);
  REQUIRE(berth_record_lasting_use(pool.native_handle(), first, second_stream) == BERTH_SUCCESS);
  stamp(second_stream, first, 8 * MiB, 1);
  delay(second_stream);
  verify(second_stream, first, 8 * MiB, 1);
  pool.deallocate(cudaStream_t{on}, first, 8 * MiB);

  void* const second = pool.allocate(cudaStream_t{on}, 8 * MiB);
  CHECK_FALSE(is_busy(second_stream));
  stamp(on, second, 8 * MiB, 2);
  pool.deallocate(cudaStream_t{on}, second, 8 * MiB);
  finish_cleanly();
}

TEST_CASE("a staging buffer lands where the last one was, once its stream has passed that" * needs_gpu()) {
  stream const on;
  auto const from = subjects(ordered | pinned).front().make(on);
  std::vector<void*> places;
  for (std::uint32_t round = 0; round < 3000; ++round) {
    block const staged{from, (round % 7 + 1) * 100 * KiB};
    stamp_from_host(staged.get(), staged.bytes, round);
    staged.verify(on, round);
    if (round < 2900) on.wait();
    if (round >= 2800 && round < 2900) places.push_back(staged.get());
  }
  CHECK(std::count(places.begin(), places.end(), places.back()) == 100);
  finish_cleanly();
}
