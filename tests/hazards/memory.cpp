// Sizes, limits and running short.

#include "../rig/subjects.hpp"

#include <berth/errors.hpp>
#include <berth/pinned_allocator.hpp>
#include <berth/pooled.hpp>

#include <sys/resource.h>

#include <future>
#include <thread>

using namespace rig;

TEST_CASE("memory is short, but frees are pending in other threads and streams" * needs_gpu()) {
  FOR_EACH_SUBJECT(kind, own_pool) {
    stream const first;
    stream const second;
    auto const from = kind.make(first, limited_to(8 * MiB));
    std::promise<void> freed;
    std::promise<void> done;
    std::thread holder{[&] {
      for (int i = 0; i < 8; ++i) block{from, 512 * KiB}.stamp(first, 1);
      freed.set_value();
      done.get_future().wait();
    }};
    freed.get_future().wait();
    CHECK_NOTHROW(block(from->on(second), 8 * MiB).fill(kind, second, 2));
    done.set_value();
    holder.join();
    CHECK(cudaGetLastError() == cudaSuccess);
    finish_cleanly();
  }
}

TEST_CASE("device memory is short, but another pool holds it idle" * needs_gpu()) {
  stream const on;
  auto const hoarder = subjects(on_gpu_only | ordered | own_pool).front().make(on);
  FOR_EACH_SUBJECT(kind, on_gpu_only) {
    std::size_t const most = device_memory_total() / 5 * 3;
    block{hoarder, most}.stamp(on, 1);
    auto const from = kind.make(on);
    CHECK_NOTHROW(block(from, most).stamp(on, 2));
    CHECK(cudaGetLastError() == cudaSuccess);
    from->trim();
    finish_cleanly();
  }
}

TEST_CASE("the callback before out of memory uses the pool on another stream" * needs_gpu()) {
  stream const on;
  stream const other;
  berth::device_pool pool{limited_to(8 * MiB)};
  void* cached = pool.allocate(cudaStream_t{other}, 6 * MiB);
  pool.on_out_of_memory([&](std::size_t /*bytes*/) {
    pool.deallocate(cudaStream_t{other}, cached, 6 * MiB);
    pool.deallocate(pool.allocate(KiB), KiB);
    return true;
  });
  void* block = pool.allocate(cudaStream_t{on}, 6 * MiB);
  CHECK(pool.statistics().requested_bytes == 6 * MiB);
  pool.deallocate(cudaStream_t{on}, block, 6 * MiB);
  pool.on_out_of_memory({});
}

TEST_CASE("the pool's limit is reached" * doctest::skip(has_red_zones())) {
  FOR_EACH_SUBJECT(kind, own_pool) {
    stream const on;
    auto const from = kind.make(on, limited_to(8 * MiB));
    block const held{from, 6 * MiB};
    held.fill(kind, on, 1);
    try {
      block{from, 4 * MiB}.free();
      FAIL("it fitted");
    } catch (berth::out_of_memory const& error) {
      CHECK(error.requested_bytes() == 4 * MiB);
      CHECK(error.used_bytes() == 6 * MiB);
      CHECK(error.reserved_bytes() == 6 * MiB);
      CHECK(error.largest_free_block() == 0);
      for (char const* part : {"cannot allocate 4.0 MiB", "limit is 8.0 MiB", "6.0 MiB is in use", "0 B is pending",
                               "pool_options::limit"}) {
        CHECK_MESSAGE(std::string{error.what()}.find(part) != std::string::npos, error.what());
      }
    }
    block{from, 2 * MiB}.fill(kind, on, 2);
    held.verify(on, 1);
    finish_cleanly();
  }
}

TEST_CASE("the device is really exhausted" * needs_gpu()) {
  FOR_EACH_SUBJECT(kind, on_gpu_only) {
    stream const on;
    auto const from = kind.make(on);
    std::size_t const most = device_memory_total() / 5 * 3;
    {
      block const held{from, most};
      CHECK_THROWS_AS(block(from, most), berth::out_of_memory);
      block{from, MiB}.keep_busy(on, 1);
    }
    CHECK(cudaGetLastError() == cudaSuccess);
    from->trim();
    finish_cleanly();
  }
}

TEST_CASE("a container keeps its contents when it cannot grow") {
  using allocator = berth::pooled<berth::pinned_allocator<int>>;
  std::vector<int, allocator> values(1000, 7, allocator{berth::pinned_pool{limited_to(MiB)}});
  CHECK_THROWS_AS(values.resize(MiB), std::bad_alloc);
  CHECK_THROWS_AS(values.reserve(values.max_size()), std::bad_alloc);
  values.push_back(7);
  CHECK(values == std::vector<int, allocator>(1001, 7));
}

TEST_CASE("the caller's unread CUDA error stays" * needs_gpu()) {
  FOR_EACH_SUBJECT(kind) {
    stream const on;
    REQUIRE(cudaSetDevice(-1) == cudaErrorInvalidDevice);
    {
      auto const from = kind.make(on, limited_to(4 * MiB));
      for (int i = 0; i < 3; ++i) block{from, 4 * MiB}.free();
    }
    CHECK(cudaGetLastError() == cudaErrorInvalidDevice);
  }
}

TEST_CASE("impossible sizes fail at once, and zero bytes are fine") {
  FOR_EACH_SUBJECT(kind) {
    stream const on;
    auto const from = kind.make(on);
    block{from, KiB}.free();
    auto const before = from->statistics();
    for (std::size_t const bytes :
         {SIZE_MAX, SIZE_MAX - 255, SIZE_MAX / 2, std::size_t{1} << 56, std::size_t{1} << 50}) {
      CHECK_THROWS_AS(block(from, bytes), std::bad_alloc);
    }
    block{from, 0}.free();
    CHECK(from->statistics().waits == before.waits);
    CHECK(from->statistics().driver_calls == before.driver_calls);
    CHECK(from->statistics().used_bytes == before.used_bytes);
  }
}

TEST_CASE("a pinned request just over a power of two pins little more") {
  FOR_EACH_SUBJECT(kind, pinned) {
    auto const from = kind.make(nullptr);
    from->trim();
    std::size_t const before = from->statistics().reserved_bytes;
    block const large{from, 64 * MiB + 1};
    CHECK(from->statistics().reserved_bytes - before <= 66 * MiB);
  }
}

TEST_CASE("a pinned request beyond what the process may use touches no page") {
  if (!is_isolated()) return;
  auto const peak_resident = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return static_cast<std::size_t>(usage.ru_maxrss) * KiB;
  };
  FOR_EACH_SUBJECT(kind, pinned) {
    block{kind.make(nullptr), KiB}.free();
    std::size_t const before = peak_resident();
    CHECK_THROWS_AS(block(kind.make(nullptr), berth_host_memory() - MiB), std::bad_alloc);
    auto const bounded = limited_to(GiB);
    if (kind.is(own_pool)) CHECK_THROWS_AS(block(kind.make(nullptr, bounded), bounded.limit + 1), std::bad_alloc);
    CHECK(peak_resident() - before < 64 * MiB);
  }
}

TEST_CASE("after everything is freed, trim leaves nothing, even in other threads' caches") {
  FOR_EACH_SUBJECT(kind) {
    stream const on;
    auto const from = kind.make(on);
    auto const churn = [&] {
      for (std::size_t bytes = 100; bytes < 8 * MiB; bytes *= 3) block{from, bytes}.stamp(on, 1);
    };
    std::promise<void> freed;
    std::promise<void> done;
    std::thread idler{[&] {
      churn();
      freed.set_value();
      done.get_future().wait();
    }};
    freed.get_future().wait();
    churn();
    from->trim();
    auto const after = from->statistics();
    CHECK((after.reserved_bytes == 0 && after.pending_bytes == 0 && after.used_bytes == 0));
    done.set_value();
    idler.join();
    finish_cleanly();
  }
}

TEST_CASE("a pinned pool that may fall back gives ordinary memory rather than fail, and counts it") {
  berth::pool_options options = limited_to(4 * MiB);
  options.pageable_fallback = true;
  FOR_EACH_SUBJECT(kind, pinned | own_pool) {
    stream const on;
    auto const from = kind.make(on, options);
    {
      block const within{from, 4 * MiB};
      block const beyond[] = {{from, 4 * MiB}, {from, MiB}};
      for (block const& each : beyond) stamp_from_host(each.get(), each.bytes, 1);
      CHECK((from->statistics().pageable_fallbacks == 2 && from->statistics().reserved_bytes <= options.limit));
    }
    block{from, MiB}.stamp(on, 1);  // Pinned again, or the device could not touch it.
    from->trim();
    from->validate();
    CHECK((from->statistics().pageable_fallbacks == 2 && from->statistics().used_bytes == 0));
    finish_cleanly();
  }
}

TEST_CASE("blocks are aligned as the driver's are, and whole pages of host memory start on one") {
  FOR_EACH_SUBJECT(kind, own_pool) {
    auto const from = kind.make(nullptr);
    block const blocks[] = {{from, 1}, {from, 1}, {from, 700}, {from, 8 * KiB}};
    for (block const& each : blocks) CHECK(reinterpret_cast<std::uintptr_t>(each.get()) % 512 == 0);
    if (kind.is(on_host) && !has_red_zones())
      CHECK(reinterpret_cast<std::uintptr_t>(blocks[3].get()) % (4 * KiB) == 0);
  }
}
