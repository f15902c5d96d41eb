// Blocks that are freed while streams still use them. A limit leaves the pool no other block to give.

#include "../rig/subjects.hpp"

#include <berth/order_after.hpp>
#include <berth/pinned_allocator.hpp>
#include <berth/pooled.hpp>
#include <berth/stream_ordered.hpp>

#include <algorithm>
#include <thread>

using namespace rig;

namespace {

/// The sizes of a bin's block, and of one that passes every budget.
constexpr std::size_t sizes[] = {4 * KiB, 2 * MiB, 80 * MiB};

template <class Allocator>
void check_copy_gets_first_vector(Allocator const& allocator, cudaStream_t on) {
  void* device = nullptr;
  REQUIRE_CUDA(cudaMalloc(&device, 4 * KiB));
  for (int round = 0; round < 3; ++round) {
    {
      std::vector<int, Allocator> const first(1024, 1, allocator);
      delay(on);
      REQUIRE_CUDA(cudaMemcpyAsync(device, first.data(), 4 * KiB, cudaMemcpyDefault, on));
    }
    std::vector<int, Allocator> const next(1024, 2, allocator);
    CHECK(read(static_cast<int*>(device), 1024, on) == std::vector<int>(1024, 1));
  }
  REQUIRE_CUDA(cudaFree(device));
}

/// A new stream, which has that handle if the driver can be brought to reuse it.
std::unique_ptr<stream> stream_with_handle(cudaStream_t dead) {
  std::vector<std::unique_ptr<stream>> tried;
  while (tried.size() < 256 && (tried.empty() || *tried.back() != dead))
    tried.push_back(std::make_unique<stream>());
  return std::move(tried.back());
}

/// Takes a block and writes it at once, as the next container would.
void reuse(subject const& kind, std::shared_ptr<allocator> const& from, cudaStream_t on, std::size_t bytes) {
  block const next{from, bytes};
  next.fill(kind, on, 2);
  next.verify(on, 2);
}

}  // namespace

TEST_CASE("a pinned vector is destroyed under a queued copy and the next one is filled" * needs_gpu()) {
  using pinned_ints = berth::pinned_allocator<int>;
  stream const on;
  check_copy_gets_first_vector(pinned_ints{}, on);
  check_copy_gets_first_vector(berth::pooled<pinned_ints>{}, on);
  check_copy_gets_first_vector(berth::stream_ordered<pinned_ints>{on}, on);
  check_copy_gets_first_vector(berth::pooled<pinned_ints>{berth::pinned_pool{limited_to(4 * KiB)}}, on);
  check_copy_gets_first_vector(berth::stream_ordered<pinned_ints>{on, berth::pinned_pool{limited_to(4 * KiB)}}, on);
}

TEST_CASE("no allocator hands out a block that queued work still uses" * needs_gpu()) {
  FOR_EACH_SUBJECT(kind) {
    for (std::size_t const bytes : sizes) {
      if (kind.is(managed) && bytes > 2 * MiB) continue;
      stream const first;
      stream const second;
      auto const from = kind.make(first, limited_to(bytes));
      block{from, bytes}.keep_busy(first, 1);
      reuse(kind, from->on(second), second, bytes);
      finish_cleanly();
    }
  }
}

TEST_CASE("host memory comes back to its own stream only once the stream has passed the free" * needs_gpu()) {
  FOR_EACH_SUBJECT(kind, ordered | on_host) {
    stream const on;
    auto const from = kind.make(on);
    std::vector<block> batch;
    batch.reserve(600);
    for (int i = 0; i < 600; ++i) batch.emplace_back(from, KiB).stamp(on, 1);
    delay(on);
    for (block const& each : batch) each.verify(on, 1);
    batch.clear();
    for (int i = 0; i < 600; ++i) batch.emplace_back(from, KiB).fill(kind, on, 2);
    CHECK(from->statistics().waits == 0);
    finish_cleanly();
  }
}

TEST_CASE("device memory goes straight back to its stream, with no wait" * needs_gpu()) {
  FOR_EACH_SUBJECT(kind, ordered | on_gpu_only | own_pool) {
    for (std::size_t const bytes : sizes) {
      stream const on;
      auto const from = kind.make(on);
      block first{from, bytes};
      first.keep_busy(on, 1);
      first.free();
      CHECK(block{from, bytes}.get() == first.get());
      CHECK(from->statistics().waits == 0);
      finish_cleanly();
    }
  }
}

TEST_CASE("in place of failing, a stream waits for the one that has the memory, and not for the device" *
          needs_gpu()) {
  FOR_EACH_SUBJECT(kind, ordered | on_gpu_only | own_pool) {
    stream const first;
    stream const second;
    auto const from = kind.make(first, limited_to(80 * MiB));
    stream const unrelated;
    block{from, 80 * MiB}.keep_busy(first, 1);
    delay(unrelated, 300'000);
    reuse(kind, from->on(second), second, 80 * MiB);
    CHECK((from->statistics().waits == 1 && (is_busy(unrelated) || has_red_zones())));
    finish_cleanly();
  }
}

TEST_CASE("a block passes unused through a second stream and reaches a third" * needs_gpu()) {
  FOR_EACH_SUBJECT(kind, ordered | own_pool, managed) {
    for (std::size_t const bytes : sizes) {
      stream const a;
      stream const b;
      stream const c;
      auto const from = kind.make(a, limited_to(bytes));
      block{from, bytes}.keep_busy(a, 1);
      block{from->on(b), bytes}.free();
      reuse(kind, from->on(c), c, bytes);
      finish_cleanly();
    }
  }
}

TEST_CASE("idle memory that moves to a new address stays behind the work at its old one" * needs_gpu()) {
  for (subject const& kind : subjects(ordered | on_gpu_only | own_pool)) {
    stream const first;
    stream const second;
    auto const from = kind.make(first);
    block hole{from, 400 * MiB};
    block const plug{from, 4 * MiB};
    hole.keep_busy(first, 1);
    hole.free();
    block const larger{from, 420 * MiB};  // Too large for the hole, so the hole's memory moves.
    CHECK((from->statistics().reserved_bytes < 450 * MiB || under_compute_sanitizer()));
    CHECK(from->statistics().waits == 0);
    block{from->on(second), 2 * MiB}.stamp(second, 3);
    larger.keep_busy(first, 2);
    finish_cleanly();
  }
}

TEST_CASE("a new stream gets the handle of a destroyed one whose work still runs" * needs_gpu()) {
  FOR_EACH_SUBJECT(kind, ordered | own_pool) {
    std::shared_ptr<allocator> from = kind.make(nullptr, limited_to(2 * MiB));
    cudaStream_t dead = nullptr;
    {
      stream const old;
      auto const own = from->on(dead = old);
      for (int i = 0; i < 100; ++i) block{own, KiB}.free();  // It earns a cache, and the next block stays in that.
      block{own, KiB}.keep_busy(old, 1);
    }
    auto const successor = stream_with_handle(dead);
    REQUIRE((*successor == dead || !is_simulated()));
    WARN(*successor == dead);
    reuse(kind, from->on(*successor), *successor, KiB);
    reuse(kind, from->on(*successor), *successor, 2 * MiB);  // It fits only if the block was not lost.
    finish_cleanly();
  }
}

TEST_CASE("each thread's per-thread stream is a stream of its own" * needs_gpu()) {
  FOR_EACH_SUBJECT(kind, ordered | own_pool) {
    auto const from = kind.make(cudaStreamPerThread, limited_to(2 * MiB));
    SUBCASE("with an allocator each") {
      std::thread{[&] { block{from->on(cudaStreamPerThread), 2 * MiB}.keep_busy(cudaStreamPerThread, 1); }}.join();
    }
    SUBCASE("freed by the thread that made the allocator, but allocated and used by another") {
      std::unique_ptr<block> taken;
      std::thread{[&] {
        (taken = std::make_unique<block>(from, 2 * MiB))->keep_busy(cudaStreamPerThread, 1);
      }}.join();
    }
    SUBCASE("used by one thread and freed by another, which allocates next") {
      block taken{from, 2 * MiB};
      taken.keep_busy(cudaStreamPerThread, 1);
      std::thread{[&] {
        cudaSetDevice(0);
        taken.free();
        reuse(kind, from->on(cudaStreamPerThread), cudaStreamPerThread, 2 * MiB);
      }}.join();
    }
    reuse(kind, from, cudaStreamPerThread, 2 * MiB);
    finish_cleanly();
  }
}

TEST_CASE("stream 0 is the legacy stream, unless a file is built with per-thread default streams" * needs_gpu()) {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
  CHECK(berth_stream_resolve(nullptr) == cudaStreamPerThread);
#else
  CHECK(berth_stream_resolve(nullptr) == cudaStreamLegacy);
#endif
  if (!is_isolated()) return;
  berth_declare_build(BERTH_BUILT_FOR_PER_THREAD_STREAMS);
  berth::device_pool pool{limited_to(2 * MiB)};
  auto const use_and_free = [&pool](std::uint32_t value) {
    void* block = pool.allocate(cudaStream_t{}, 2 * MiB);
    stamp(cudaStreamPerThread, block, 2 * MiB, value);
    delay(cudaStreamPerThread);
    verify(cudaStreamPerThread, block, 2 * MiB, value);
    pool.deallocate(cudaStream_t{}, block, 2 * MiB);
  };
  std::thread{use_and_free, 1}.join();
  use_and_free(2);
  finish_cleanly();
}

TEST_CASE("a block that the legacy stream uses reaches a non-blocking stream only after its work" * needs_gpu()) {
  FOR_EACH_SUBJECT(kind, ordered | own_pool, managed) {
    for (std::size_t const bytes : sizes) {
      for (cudaStream_t on : {cudaStream_t{}, cudaStreamLegacy}) {
        stream const other;
        auto const from = kind.make(on, limited_to(bytes));
        block{from, bytes}.keep_busy(cudaStreamLegacy, 1);
        reuse(kind, from->on(other), other, bytes);
        finish_cleanly();
      }
    }
  }
}

TEST_CASE("order_after hands a block's work to the stream that frees it" * needs_gpu()) {
  FOR_EACH_SUBJECT(kind, ordered) {
    stream const owner;
    stream const helper;
    auto const from = kind.make(owner, limited_to(2 * MiB));
    block shared{from, 2 * MiB};
    berth::order_after(helper, owner);
    shared.keep_busy(helper, 1);
    berth::order_after(owner, helper);
    shared.free();
    reuse(kind, from, owner, 2 * MiB);
    finish_cleanly();
  }
}

TEST_CASE("a standard vector is built, grown and assigned where its stream was writing" * needs_gpu()) {
  using allocator = berth::stream_ordered<berth::pinned_allocator<std::uint32_t>>;
  stream const on;
  allocator const bounded{on, berth::pinned_pool{limited_to(has_red_zones() ? 20 * KiB : 12 * KiB)}};
  auto const leave_late_write = [&] {
    std::vector<std::uint32_t, allocator> doomed(1024, bounded);
    delay(on);
    stamp(on, doomed.data(), 4 * KiB, 9);
  };
  leave_late_write();
  std::vector<std::uint32_t, allocator> values(1024, 1, bounded);
  leave_late_write();
  values.resize(2048, 1);
  leave_late_write();
  std::vector<std::uint32_t, allocator> const copy(values.begin(), values.begin() + 1024, bounded);
  on.wait();
  CHECK(std::count(values.begin(), values.end(), 1) == 2048);
  CHECK(std::count(copy.begin(), copy.end(), 1) == 1024);
}

TEST_CASE("vectors with different pools and streams are copied, moved, assigned and swapped") {
  using allocator = berth::stream_ordered<berth::pinned_allocator<int>>;
  using vector = std::vector<int, allocator>;
  stream const left_stream;
  stream const right_stream;
  allocator const left{left_stream, berth::pinned_pool{}};
  allocator const right{right_stream, berth::pinned_pool{}};
  auto const used = [](allocator const& of) { return of.pool().statistics().requested_bytes / sizeof(int); };
  {
    vector a(100, 1, left);
    vector b(200, 2, right);
    CHECK(vector{a}.get_allocator() == left);
    swap(a, b);
    CHECK((a.get_allocator() == right && b.get_allocator() == left));
    b = a;  // A copy keeps its own allocator.
    CHECK((b.get_allocator() == left && used(left) == 200 && used(right) == 200));
    b = std::move(a);
    CHECK((b.get_allocator().stream() == right_stream && used(left) == 0 && used(right) == 200));
    vector const elsewhere{std::move(b), left};
    CHECK((elsewhere == vector(200, 2, left) && elsewhere.get_allocator() == left));
  }
  CHECK((used(left) == 0 && used(right) == 0));
}

TEST_CASE("two streams take turns with a job that fits the limit once" * needs_gpu()) {
  FOR_EACH_SUBJECT(kind, own_pool) {
    stream const streams[2];
    auto const from = kind.make(streams[0], limited_to(16 * MiB));
    for (std::uint32_t turn = 0; turn < 6; ++turn) {
      cudaStream_t on = streams[turn % 2];
      std::vector<block> job;
      job.reserve(4);
      for (std::size_t const bytes : {8 * MiB, 4 * MiB, 3 * MiB, MiB})
        job.emplace_back(from->on(on), bytes).stamp(on, turn);
      delay(on, 2000);
      for (block const& each : job) each.verify(on, turn);
    }
    CHECK(from->statistics().peak_reserved_bytes <= limited_to(16 * MiB).limit);
    finish_cleanly();
  }
}

TEST_CASE("a host function destroys a pooled container, and with it the pool" * needs_gpu()) {
  FOR_EACH_SUBJECT(kind, deferred) {
    stream const on;
    auto* last_owner = new block{kind.make(on), MiB};
    auto const from = kind.make(on, limited_to(4 * MiB));
    auto* other = new block{from, 2 * MiB};
    last_owner->keep_busy(on, 1);
    for (block* each : {last_owner, other}) {
      REQUIRE_CUDA(cudaLaunchHostFunc(on, [](void* owner) { delete static_cast<block*>(owner); }, each));
    }
    block{from, 2 * MiB}.free();
    from->trim();  // Waits for the host functions, which need the pool.
    from->trim();
    CHECK(from->statistics().reserved_bytes == 0);
    finish_cleanly();
  }
}
