// Exit, reset, fork and a dead context. Each case runs in a process of its own.

#include "../rig/host_failure.hpp"
#include "../rig/subjects.hpp"

#include <berth/any_allocator.hpp>
#include <berth/errors.hpp>
#include <berth/has_device.hpp>
#include <berth/pinned_vector.hpp>
#include <berth/pooled.hpp>
#include <berth/smart_pointers.hpp>

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <list>
#include <thread>

using namespace rig;

namespace {

/// Constructed before berth or CUDA is first used, and so destroyed after both have seen the exit.
std::vector<block> global_blocks;
berth::pinned_vector<int> global_vector;

void add_blocks(std::vector<block>& to, cudaStream_t on) {
  for (subject const& kind : subjects()) {
    auto const from = kind.make(on);
    block{from, 4 * KiB}.free();
    to.emplace_back(from, 4 * KiB).stamp(on, 1);
  }
}

}  // namespace

TEST_CASE("global, static and thread-local containers outlive main, and their stream") {
  if (!in_child()) {
    outcome const result = run_in_child();
    CHECK(result.status == 0);
    CHECK_MESSAGE(result.output.empty(), result.output);
    return;
  }
  stream const on;
  global_vector.resize(1000);
  add_blocks(global_blocks, on);
  static std::vector<block> static_blocks;
  add_blocks(static_blocks, on);
  thread_local std::vector<block> local_blocks;
  add_blocks(local_blocks, nullptr);
  std::thread{[] {
    thread_local std::vector<block> own_blocks;
    add_blocks(own_blocks, cudaStreamPerThread);
  }}.join();
  finish_cleanly();
  // A simulated fault after main cannot fail a check, so it must show in the output.
  static struct reporter {
    ~reporter() {
      global_blocks.clear();
      for (std::string const& each : take_faults()) std::puts(each.c_str());
    }
  } const last_word;
}

TEST_CASE("the device is reset with blocks cached and owners alive" * needs_gpu()) {
  if (!is_isolated() && !is_isolated("BERTH_DEBUG=on")) return;
  for (int round = 0; round < 2; ++round) {
    stream doomed;
    std::vector<subject> const kinds = subjects();
    std::vector<std::shared_ptr<allocator>> pools;
    std::vector<block> early;
    std::vector<block> late;
    for (subject const& kind : kinds) {
      auto const& from = pools.emplace_back(kind.make(nullptr));
      for (auto* owners : {&early, &late}) {
        block{from, 4 * KiB}.free();
        owners->emplace_back(from->on(doomed), 4 * KiB);
        owners->emplace_back(from, MiB);
      }
    }
    reset_device();
    doomed.forget();
    early.clear();

    stream const on;
    std::vector<block> fresh;
    for (std::size_t i = 0; i < kinds.size(); ++i) {
      for (std::size_t const bytes : {4 * KiB, 4 * KiB, MiB, MiB}) {
        fresh.emplace_back(pools[i], bytes).stamp(on, 1);
        fresh.emplace_back(pools[i]->on(on), bytes).stamp(on, 1);
      }
    }
    late.clear();
    for (auto const& from : pools) {
      from->trim();
      for (std::size_t const bytes : {4 * KiB, MiB}) block{from->on(on), bytes}.stamp(on, 2);
    }
    for (block const& each : fresh) each.verify(on, 1);
    on.wait();
    fresh.clear();
    for (auto const& from : pools) {
      from->trim();
      CHECK(from->statistics().reserved_bytes == 0);
    }
    finish_cleanly();
  }
}

TEST_CASE("a pinned list is still whole when it dies after a reset" * needs_gpu()) {
  if (!is_isolated()) return;
  std::list<int, berth::pinned_allocator<int>> const values(100, 7);
  reset_device();
  berth::pinned_vector<int> const fresh(100, 8);
  CHECK(std::count(values.begin(), values.end(), 7) == 100);
}

TEST_CASE("a forked child destroys its containers, and the parent's data stays right") {
  if (!is_isolated()) return;
  stream const on;
  std::vector<block> blocks;
  add_blocks(blocks, on);
  on.wait();
  std::atomic<bool> stop{false};
  std::thread busy{[&] {  // So that the child inherits locks that are held.
    while (!stop) berth::pinned_pool::get_default().statistics();
  }};
  for (int i = 0; i < 5; ++i) CHECK(status_of_forked([&] { return blocks.clear(), 0; }) == 0);
  stop = true;
  busy.join();
  for (block const& each : blocks) each.verify(on, 1);
  finish_cleanly();
}

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
constexpr bool uses_per_thread_stream = true;
#else
constexpr bool uses_per_thread_stream = false;
#endif

// AddressSanitizer counts that thread's memory as leaked in the child. The driver crashes in the child of a thread
// that has used its per-thread stream.
TEST_CASE("a forked child may end with exit(), even while the background thread is at work" *
          doctest::skip(under_address_sanitizer() || uses_per_thread_stream)) {
  if (!is_isolated()) return;
  stream const on;
  std::vector<block> blocks;
  add_blocks(blocks, on);
  if (has_gpu()) {
    int value = 0;
    berth::copy(berth::allocate_unique_array<int>(berth::device_allocator<int>{}, 1, 7).get(), 1, &value);
    CHECK(value == 7);
  }
  block{subjects(deferred | pinned).front().make(on), 64 * MiB}.free();
  std::fflush(nullptr);
  CHECK(status_of_forked([]() -> int { std::exit(0); }) == 0);
}

TEST_CASE("the device is reset, and the process ends, while the background thread has work" * needs_gpu()) {
  if (!is_isolated()) return;
  auto const from = subjects(deferred | on_gpu_only).front().make(nullptr);
  for (int round = 0; round < 4; ++round) {
    // CUDA promises nothing for a call that races with a reset, so the manual asks for a trim. The real driver
    // bears the race, and the simulator does not.
    if (round != 0 && is_simulated()) from->trim();
    if (round != 0) reset_device();
    for (int i = 0; i < 4; ++i) block{from, 40 * MiB}.keep_busy(cudaStreamLegacy, 1);
  }
  CHECK(from->statistics().used_bytes == 0);
}

TEST_CASE("a forked child is never handed an inherited block") {
  if (!is_isolated()) return;
  using allocator = berth::pooled<berth::pinned_allocator<int>>;
  berth::pinned_vector<int> plain(1000, 1);
  std::vector<int, allocator> from_pool(1000, 1, allocator{berth::pinned_pool{}});
  std::vector<int, allocator>{from_pool}.clear();
  int const status = status_of_forked([&] {
    try {
      plain.assign(5000, 2);
      from_pool.assign(5000, 2);
      bool const counted_afresh =
          from_pool.get_allocator().pool().statistics().requested_bytes == 5000 * sizeof(int);
      return !has_gpu() && counted_afresh ? 0 : 1;
    } catch (berth::device_error const&) {
      return has_gpu() ? 0 : 2;  // CUDA does not work in a forked child.
    }
  });
  CHECK(status == 0);
  CHECK((plain.front() == 1 && from_pool.front() == 1));
}

TEST_CASE("a forked child's default pool ignores the blocks that it inherited" * needs_no_gpu()) {
  if (!is_isolated()) return;
  void* inherited = berth::pinned_pool::get_default().allocate(KiB);
  int const status = status_of_forked([&] {
    berth::pinned_pool pool = berth::pinned_pool::get_default();
    pool.deallocate(pool.allocate(KiB), KiB);
    pool.deallocate(inherited, KiB);
    return pool.statistics().frees == 1 ? 0 : 1;
  });
  CHECK(status == 0);
}

TEST_CASE("a kernel has faulted and the context is dead" * needs_gpu()) {
  if (!is_isolated()) return;
  stream const on;
  std::vector<block> blocks;
  add_blocks(blocks, on);
  std::vector<subject> const kinds = subjects();
  std::vector<std::shared_ptr<allocator>> pools;
  pools.reserve(kinds.size());
  for (subject const& kind : kinds) pools.push_back(kind.make(on));
  crash_a_kernel();
  for (std::size_t i = 0; i < kinds.size(); ++i) {
    INFO(kinds[i].name);
    CHECK_THROWS_WITH_AS(block(pools[i], 8 * MiB), doctest::Contains("cudaErrorIllegalAddress"),
                         berth::device_error);
  }
  blocks.clear();
}

TEST_CASE("without a GPU, pinned and managed memory are host memory and device memory throws" * needs_no_gpu()) {
  CHECK_FALSE(berth::has_device());
  FOR_EACH_SUBJECT(kind, on_host) {
    block const host{kind.make(nullptr), MiB};
    host.fill(kind, nullptr, 1);
    host.verify(nullptr, 1);
  }
  CHECK_THROWS_WITH_AS(static_cast<void>(berth::device_pool{}.allocate(1)), doctest::Contains("cudaErrorNoDevice"),
                       berth::device_error);
  finish_cleanly();
}

TEST_CASE("a static object's destructor that waits for a stream sees its work" * needs_gpu()) {
  if (!in_child()) {
    outcome const result = run_in_child();
    CHECK_MESSAGE(result.says("read 2 at exit"), result.output);
    return;
  }
  delay(nullptr, 1);
  // Each member of a stream_vector waits with this call before it reads.
  static struct reader {
    stream on;
    block values{subjects(ordered | pinned).front().make(on), KiB};
    ~reader() {
      berth_stream_wait(on);
      std::printf("read %u at exit\n", *static_cast<std::uint32_t*>(values.get()));
    }
  } const at_exit;
  stamp_from_host(at_exit.values.get(), KiB, 1);
  delay(at_exit.on, 300'000);
  at_exit.values.stamp(at_exit.on, 2);
}

/// Forks a child that reads `inherited` after the parent has freed it and reused all that it can. A fork handler
/// may be what allocates the block. It must be 8 MiB, and start with the value 1.
static void check_child_keeps(std::optional<block>& inherited, std::shared_ptr<allocator> const& from,
                              bool has_host_memory) {
  int signal_pipe[2] = {};
  REQUIRE(pipe(signal_pipe) == 0);
  pid_t const child = fork();
  char signal_byte = 0;
  if (child == 0) {
    bool const is_signalled = ::read(signal_pipe[0], &signal_byte, 1) == 1;
    _exit(is_signalled && inherited && *static_cast<std::uint32_t*>(inherited->get()) == 1 ? 0 : 1);
  }
  {
    host_failure const failure{has_host_memory ? SIZE_MAX : 0, true};
    inherited.reset();
  }
  for (int round = 0; round < 4; ++round) {
    stamp_from_host(block{from, 8 * MiB}.get(), 8 * MiB, 2);
    from->trim();
  }
  CHECK(from->statistics().reserved_bytes <= 12 * MiB);  // A block from after the fork is not kept.
  REQUIRE(write(signal_pipe[1], &signal_byte, 1) == 1);
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  from->trim();
  CHECK(from->statistics().reserved_bytes == 0);
  for (int const descriptor : signal_pipe) close(descriptor);
}

TEST_CASE("a forked child keeps a large pinned block that the parent frees and reuses, until it exits") {
  if (!is_isolated()) return;
  stream const on;
  FOR_EACH_SUBJECT(kind, pinned) {
    for (bool const has_host_memory : {true, false}) {
      auto const from = kind.make(on);
      std::optional<block> inherited;
      stamp_from_host(inherited.emplace(from, 8 * MiB).get(), 8 * MiB, 1);
      check_child_keeps(inherited, from, has_host_memory);
    }
  }
}

// A handler that is registered before libberth is initialized runs after berth's, just before the fork.
static void (*last_fork_handler)() = nullptr;
[[gnu::used, gnu::section(".preinit_array")]] static void (*const register_last_fork_handler)() = [] {
  auto const run_handler = [] {
    if (last_fork_handler != nullptr) last_fork_handler();
  };
  pthread_atfork(run_handler, nullptr, nullptr);
};

TEST_CASE("a forked child keeps the process's first pinned block, which another thread allocates during the fork") {
  if (!is_isolated()) return;
  static auto const from = subjects(pinned | ordered).front().make(cudaStreamLegacy);
  static std::optional<block> inherited;
  block{from, KiB}.free();
  last_fork_handler = [] {
    std::thread{[] { stamp_from_host(inherited.emplace(from, 8 * MiB).get(), 8 * MiB, 1); }}.join();
  };
  check_child_keeps(inherited, from, true);
}

TEST_CASE("a free that waits does so though the host has no memory to record a forked child" * needs_gpu()) {
  if (!is_isolated()) return;
  stream const on;
  block inherited{subjects(pinned | waits).front().make(on), 8 * MiB};
  pid_t const child = fork();
  if (child == 0) _exit(pause());
  delay(on, 100'000);
  {
    host_failure const failure{0, false};
    inherited.free();
    CHECK(failure.has_failed());
  }
  CHECK_FALSE(is_busy(on));
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
}

TEST_CASE("kind_of answers in a forked child as it does in the parent") {
  if (!is_isolated()) return;
  stream const on;
  std::vector<block> blocks;
  add_blocks(blocks, on);
  std::vector<std::pair<void const*, berth::memory_kind>> expected{{&on, berth::memory_kind::cpp}};
  for (block const& live : blocks)
    expected.emplace_back(static_cast<char*>(live.get()) + 5, berth::kind_of(live.get()));
  auto const has_expected_kind = [](auto const& entry) { return berth::kind_of(entry.first) == entry.second; };
  CHECK(status_of_forked([&] { return std::ranges::all_of(expected, has_expected_kind) ? 0 : 1; }) == 0);
  finish_cleanly();
}

TEST_CASE("another library's fork handler may allocate and free pinned memory") {
  if (!is_isolated()) return;
  static auto const allocate_and_free = [] { berth::pinned_vector<char> const values(4 * MiB); };
  REQUIRE(pthread_atfork(allocate_and_free, allocate_and_free, nullptr) == 0);  // It runs outside berth's handlers.
  last_fork_handler = allocate_and_free;
  allocate_and_free();
  alarm(20);
  CHECK(status_of_forked([] { return 0; }) == 0);
}
