#include "../rig/subjects.hpp"
#include "model.hpp"
#include "stress.hpp"

#include <berth/device_buffer.hpp>
#include <berth/managed_pool.hpp>
#include <berth/pinned_pool.hpp>

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <random>
#include <thread>

using namespace rig;

namespace {

std::size_t setting(char const* variable, std::size_t otherwise) {
  char const* value = std::getenv(variable);
  return value != nullptr ? std::stoul(value) : otherwise;
}

}  // namespace

TEST_CASE("stress: random use of the whole interface") {
  stress_plan plan;
  plan.seed = setting("STRESS_SEED", 1);
  plan.operations = setting("STRESS_OPERATIONS", 100'000);
  plan.threads = static_cast<unsigned>(setting("STRESS_THREADS", 4));
  plan.reports = plan.operations >= 1'000'000 && plan.threads > 1;
  run_stress(plan);
}

TEST_CASE("stress: random sequences of every operation on one pool agree with a model" * needs_gpu()) {
  auto const end = std::chrono::steady_clock::now() + std::chrono::seconds{setting("STRESS_SECONDS", 0)};
  model_options options{.seed = setting("STRESS_SEED", 1),
                        .operation_count = 4000,
                        .injects_host_failures = setting("STRESS_HOST_FAILURES", 1) != 0};
  do {
    for (std::size_t const thread_count : {std::size_t{1}, setting("STRESS_THREADS", 4)}) {
      options.thread_count = static_cast<unsigned>(thread_count);
      options.max_block_bytes = 100 * MiB;
      run_model<berth::device_pool>(options);
      options.max_block_bytes = 8 * MiB;
      run_model<berth::pinned_pool>(options);
      options.max_block_bytes = 2 * MiB;
      run_model<berth::managed_pool>(options);
    }
    ++options.seed;
  } while (std::chrono::steady_clock::now() < end);
}

TEST_CASE("stress: threads that allocate large blocks from a nearly empty GPU get no error" * needs_gpu()) {
  if (!is_isolated("SIMULATED_MAPPING_MICROSECONDS=100")) return;
  berth::device_pool const pool;
  std::atomic<int> error_count{0};
  auto const resize_buffers = [&](unsigned seed) {
    stream const on;
    std::vector<berth::device_buffer<char>> buffers;
    buffers.reserve(4);
    while (buffers.size() < 4) buffers.emplace_back(0, berth::device_buffer<char>::allocator_type{on, pool});
    std::mt19937 random{seed};
    for (int step = 0; step < (is_simulated() ? 25'000 : 10'000); ++step) try {
        auto& buffer = buffers[random() % buffers.size()];
        if (is_simulated() || seed % 2 == 0 || buffer.size() > 200 * MiB)
          buffer = berth::device_buffer<char>{buffer.get_allocator()};
        buffer.resize(buffer.size() + random() % (100 * MiB));
      } catch (std::exception const&) {
        ++error_count;
      }
  };
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (unsigned seed = 0; seed < 8; ++seed) threads.emplace_back(resize_buffers, seed);
  threads.clear();
  CHECK(error_count == 0);
  pool.validate();
}

TEST_CASE("stress: validate, snapshots and the debug checks report nothing beside buffers that move or shrink" *
          needs_gpu()) {
  if (!is_isolated("BERTH_DEBUG=off") && !is_isolated("BERTH_DEBUG=on")) return;
  berth::device_pool const pool;
  auto const change_buffers = [&pool](std::stop_token const& stop, unsigned index) {
    for (std::mt19937 random{index}; !stop.stop_requested();) {
      berth::device_buffer<char> buffer(2 * MiB + 4 * KiB * (1 + random() % 16), {cudaStreamLegacy, pool});
      buffer.clear();
      if (index == 0) buffer.reserve_addresses(20 * MiB);
      if (index != 1) continue;
      buffer.resize(20 * MiB);
      buffer.resize(2 * MiB);
      buffer.shrink_to_fit();
    }
  };
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (unsigned index = 0; index < 4; ++index) threads.emplace_back(change_buffers, index);
  for (auto const end = std::chrono::steady_clock::now() + std::chrono::seconds{1};
       std::chrono::steady_clock::now() < end;) {
    REQUIRE_NOTHROW(pool.validate());
    auto const snapshot = pool.snapshot();
    auto const overlap = [](auto const& a, auto const& b) {
      return static_cast<char const*>(a.start) + a.bytes > b.start;
    };
    REQUIRE(std::ranges::adjacent_find(snapshot.live, overlap) == snapshot.live.end());
  }
}

// The threads here share no lock of the test's or the simulator's, which would hide races from ThreadSanitizer.
static void trim_beside_the_fast_path() {
  FOR_EACH_SUBJECT(kind, own_pool, managed) {
    auto const from = kind.make(nullptr);
    std::atomic<int> running{3};
    auto const churn = [&](unsigned seed) {
      stream const on;
      auto const own = from->on(on);
      std::minstd_rand random{seed};
      for (int i = 0; i < 20'000; ++i) {
        std::size_t const bytes = 256 * (1 + random() % 8);
        own->deallocate(own->allocate(bytes), bytes);
      }
      --running;
    };
    std::thread threads[] = {std::thread{churn, 1}, std::thread{churn, 2}, std::thread{churn, 3}};
    for (int round = 0; running > 0; ++round) {
      if (round % 16 == 0) from->trim();
      auto const now = from->statistics();
      if (now.allocations - now.frees > 3 || now.used_bytes > 3 * (4 * KiB))
        FAIL_CHECK("a torn snapshot:\n" << now);
      std::this_thread::sleep_for(std::chrono::microseconds{50});
    }
    for (std::thread& each : threads) each.join();
    CHECK(from->statistics().frees == 60'000);
  }
}

TEST_CASE("stress: one thread trims and reads statistics while others stay on the fast path") {
  trim_beside_the_fast_path();
}

static void refuse_membarrier() {
  sock_filter instructions[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_membarrier, 0, 1),
                                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
                                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  sock_fprog const filter{std::size(instructions), instructions};
  REQUIRE(
      (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0));
  REQUIRE(syscall(SYS_membarrier, 0, 0, 0) == -1);
}

TEST_CASE("stress: without membarrier, as under a strict sandbox, every call takes the lock") {
  if (!is_isolated()) return;
  refuse_membarrier();
  trim_beside_the_fast_path();
}

TEST_CASE("stress: a sandbox that starts to refuse membarrier under a pool in use is survived") {
  if (!is_isolated()) return;
  berth::pinned_pool pool;
  std::atomic<std::uint64_t> free_count{0};
  std::jthread worker{[&](std::stop_token const& stop) {
    for (; !stop.stop_requested(); ++free_count) pool.deallocate_sync(pool.allocate_sync(KiB), KiB);
  }};
  REQUIRE(eventually([&] { return free_count > 1000; }));
  refuse_membarrier();
  for (int round = 0; round < 20; ++round) {
    pool.trim();
    pool.validate();
  }
  worker = {};
  CHECK(pool.statistics().frees == free_count);
}

TEST_CASE("stress: threads whose blocks only just fit the limit never run out") {
  FOR_EACH_SUBJECT(kind, own_pool, managed) {
    auto const from = kind.make(nullptr, limited_to(10 * MiB));
    std::atomic<int> failures{0};
    auto const churn = [&] {
      stream const on;
      for (int i = 0; i < 100; ++i) {
        try {
          block{from->on(on), 2 * MiB - KiB}.stamp(on, 1);
        } catch (std::bad_alloc const&) {
          ++failures;
        }
      }
    };
    std::thread threads[] = {std::thread{churn}, std::thread{churn}, std::thread{churn}, std::thread{churn}};
    for (std::thread& each : threads) each.join();
    CHECK(failures == 0);
    finish_cleanly();
  }
}
