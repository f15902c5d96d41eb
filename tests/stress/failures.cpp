#include "../rig/cuda_objects.hpp"
#include "../rig/host_failure.hpp"
#include "../simulator/simulator.hpp"
#include "model.hpp"
#include "stress.hpp"

#include <berth/berth.h>
#include <berth/device_buffer.hpp>
#include <berth/pinned_pool.hpp>

#include <list>

TEST_CASE("stress: a failure at each driver call in turn loses nothing") {
  if (!rig::is_isolated("SIMULATED_DEVICES=1")) return;
  bool reached = true;
  long call = 0;
  stress_plan plan;
  plan.seed = 3;
  plan.operations = 80;
  plan.streams_per_thread = 2;
  plan.expects_errors = true;
  plan.before_start = [&] { simulator::fail_after(call); };
  plan.after_work = [&] {
    reached = !simulator::failure_is_pending();
    simulator::fail_after(-1);
  };
  do {
    CAPTURE(call);
    run_stress(plan);
    // A plain allocator keeps a block that the driver would not take back, until its next free.
    for (berth_kind const kind : {BERTH_KIND_CUDA, BERTH_KIND_CUDA_UVA}) berth_pool_trim(berth_pool_direct(kind));
    REQUIRE(simulator::held_bytes() == 0);
    ++call;
  } while (reached);
  CHECK(call > 300);
}

TEST_CASE("stress: a failure at each driver call of a buffer's growth or a pool's sleep loses no byte" *
          doctest::skip(rig::under_address_sanitizer())) {
  if (!rig::is_isolated("SIMULATED_DEVICES=1")) return;
  using rig::MiB;
  rig::stream const on;
  bool reached = true;
  long call = 0;
  for (; reached; ++call) {
    CAPTURE(call);
    berth::device_pool const pool;
    pool.set_limit(512 * MiB);  // It then has small pages.
    {
      berth::device_buffer<char> growing(5 * MiB, {on, pool});
      berth::device_buffer<char> const neighbour(2 * MiB, {on, pool});
      rig::stamp(on, growing.data(), 5 * MiB, 7);
      simulator::fail_after(call);
      try {
        growing.reserve_addresses(100 * MiB);
        growing.resize(12 * MiB);
        pool.suspend(berth::contents::keep);
        pool.resume();
      } catch (berth::out_of_memory const&) {  // NOLINT(bugprone-empty-catch): the stamp is what is checked.
      } catch (berth::device_error const&) {   // NOLINT(bugprone-empty-catch)
      }
      reached = !simulator::failure_is_pending();
      simulator::fail_after(-1);
      pool.resume();
      // Other blocks take whatever pages the failure left idle, and then the buffer grows after all.
      std::list<berth::device_buffer<char>> takers;
      for (std::size_t const held = pool.statistics().reserved_bytes;
           pool.statistics().used_bytes + 4 * MiB <= held;) {
        pool.set_limit(pool.statistics().reserved_bytes + 2 * MiB);
        rig::stamp(on, takers.emplace_back(2 * MiB, growing.get_allocator()).data(), 2 * MiB, 8);
      }
      pool.set_limit(512 * MiB);
      growing.resize(12 * MiB);
      rig::stamp(on, growing.data() + 5 * MiB, 7 * MiB, 9);
      for (auto const& each : takers) rig::verify(on, each.data(), 2 * MiB, 8);
      rig::verify(on, growing.data(), 5 * MiB, 7);
      pool.validate();
    }
    rig::finish_cleanly();
    pool.trim();
    REQUIRE(pool.statistics().reserved_bytes == 0);
  }
  CHECK(call > 30);
}

TEST_CASE_TEMPLATE("stress: a failure of each host allocation in turn leaves the pool valid and loses nothing",
                   Pool, berth::device_pool, berth::pinned_pool) {
  model_options const options{.seed = 2,
                              .operation_count = 48,
                              .max_block_bytes = 3 * rig::MiB,
                              .rare_weight = 8,
                              .injects_host_failures = false};
  run_model<Pool>(options);
  std::size_t success_count = 0;
  for (bool has_failed = true; has_failed; ++success_count) {
    CAPTURE(success_count);
    rig::host_failure const failure{success_count, false};
    try {
      run_model<Pool>(options);
    } catch (std::bad_alloc const&) {
      CHECK(success_count < 20);  // In the pool's constructor.
    }
    has_failed = failure.has_failed();
  }
  CHECK(success_count > 100);
}

TEST_CASE("stress: a process's first fork works while every host allocation fails") {
  if (!rig::is_isolated()) return;
  berth::pinned_pool pool;
  pool.deallocate(pool.allocate(2 * rig::MiB), 2 * rig::MiB);
  rig::host_failure const failure{0, true};
  CHECK(rig::status_of_forked([] { return 0; }) == 0);
}

TEST_CASE("a pool returns its memory though a host allocation fails in its last release") {
  if (!rig::is_isolated()) return;
  rig::stream const on;
  bool has_failed = true;
  for (std::size_t success_count = 0; has_failed; ++success_count) {
    CAPTURE(success_count);
    std::optional<berth::device_pool> pool{std::in_place};
    pool->deallocate(cudaStream_t{on}, pool->allocate(cudaStream_t{on}, 8 * rig::MiB), 8 * rig::MiB);
    rig::host_failure const failure{success_count, false};
    pool.reset();
    has_failed = failure.has_failed();
    REQUIRE(rig::eventually([] { return simulator::held_bytes() == 0; }));
  }
}
