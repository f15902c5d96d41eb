// Contexts other than the primary one.

#include "../rig/subjects.hpp"
#include "../sharing/pools.hpp"

#include <berth/device_allocator.hpp>
#include <berth/device_buffer.hpp>
#include <berth/device_pool.hpp>
#include <berth/order_after.hpp>
#include <berth/pinned_allocator.hpp>
#include <berth/smart_pointers.hpp>

#include <sys/socket.h>

using namespace rig;

TEST_CASE("an allocation in a context from cuCtxCreate is refused" *
          doctest::skip(!can_create(context_kind::created))) {
  if (!is_isolated()) return;
  stream const primary_stream;
  std::vector<std::shared_ptr<allocator>> allocators;
  for (subject const& kind : subjects()) {
    allocators.push_back(kind.make(nullptr));
    for (int round = 0; round < 40; ++round) block{allocators.back(), KiB}.free();  // Fills the thread's cache.
  }
  berth::device_pool pool;
  void* const early = pool.allocate_sync(KiB);
  {
    extra_context const created{context_kind::created};
    stream const created_stream;
    for (auto const& from : allocators)
      CHECK_THROWS_WITH_AS(from->allocate(KiB), doctest::Contains("cuCtxCreate"), std::logic_error);
    CHECK_THROWS_AS(subjects(ordered).front().make(created_stream), std::logic_error);
    CHECK_THROWS_AS(pool.record_use(early, cudaStream_t{created_stream}), std::logic_error);
  }
  for (auto const& from : allocators) block{from, KiB}.stamp(nullptr, 1);
  pool.deallocate_sync(early, KiB);
  finish_cleanly();
}

TEST_CASE("a free that may call CUDA waits for a current context from cuCtxCreate" *
          doctest::skip(!can_create(context_kind::created))) {
  if (!is_isolated()) return;
  FOR_EACH_SUBJECT(kind, pinned, deferred) {
    block early{kind.make(nullptr), MiB};
    extra_context const created{context_kind::created};
    stream const created_stream;
    delay(created_stream, 100'000);
    early.free();
    CHECK_FALSE(is_busy(created_stream));
  }
}

TEST_CASE("a free on a stream of a context from cuCtxCreate synchronizes that context" *
          doctest::skip(!can_create(context_kind::created))) {
  if (!is_isolated()) return;
  berth::pinned_pool pool;
  void* const early = pool.allocate_sync(MiB);
  extra_context const created{context_kind::created};
  stream const created_stream;
  delay(created_stream, 100'000);
  pool.deallocate(cudaStream_t{created_stream}, early, MiB);
  CHECK_FALSE(is_busy(created_stream));
}

TEST_CASE("a block is not reused under work on a green context's streams" *
          doctest::skip(!can_create(context_kind::green))) {
  if (!is_isolated()) return;
  stream const primary_stream;
  FOR_EACH_SUBJECT(kind, own_pool) {
    auto const from = kind.make(cudaStreamLegacy, limited_to(4 * MiB));
    block{from, 4 * MiB}.free();
    extra_context const green{context_kind::green};
    stream const green_stream;
    std::uint32_t pattern = 0;
    for (cudaStream_t on : {cudaStreamLegacy, cudaStreamPerThread, cudaStream_t{green_stream}, cudaStreamLegacy}) {
      block{from->on(on), 4 * MiB}.keep_busy(on, ++pattern);
      block{from->on(primary_stream), 4 * MiB}.fill(kind, primary_stream, ++pattern);
    }
    finish_cleanly();
  }
}

TEST_CASE("a copy, order_after and send_block follow the work on a green context's default streams" *
          doctest::skip(!can_create(context_kind::green))) {
  if (!is_isolated()) return;
  stream const primary_stream;
  auto pool = shareable();
  pool.reserve(8 * MiB);
  int sockets[2] = {};
  REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
  extra_context const green{context_kind::green};
  std::uint32_t pattern = 0;
  for (cudaStream_t on : {cudaStreamLegacy, cudaStreamPerThread}) {
    berth::device_buffer<char> values(KiB, {on, pool});
    delay(on);
    stamp(on, values.data(), KiB, ++pattern);
    values.resize(64 * KiB);
    verify(on, values.data(), KiB, pattern);

    delay(on);
    stamp(on, values.data(), KiB, ++pattern);
    berth::order_after(primary_stream, on);
    verify(primary_stream, values.data(), KiB, pattern);
    primary_stream.wait();

    send_stamped(sockets[0], pool, on, KiB, ++pattern, 20'000);
    berth::shared_block const received = berth::receive_block_async(sockets[1], primary_stream);
    REQUIRE_CUDA(cudaStreamSynchronize(on));
    verify(primary_stream, received, pattern);
    primary_stream.wait();
  }
  finish_cleanly();
}

TEST_CASE("a copy that names no stream follows the work on a green context's default stream" *
          doctest::skip(!can_create(context_kind::green))) {
  if (!is_isolated()) return;
  block const source{subjects(on_gpu_only | own_pool).front().make(nullptr), KiB};
  auto const* const first = static_cast<std::uint32_t const*>(source.get());
  extra_context const green{context_kind::green};
  auto const queue_write = [&source](std::uint32_t value) {
    cudaStream_t const default_stream = berth_stream_resolve(nullptr);
    delay(default_stream);
    source.stamp(default_stream, value);
  };
  auto const read_from_device = [](std::uint32_t const* pointer) {
    std::uint32_t value = 0;
    REQUIRE(berth_copy(&value, BERTH_KIND_CPP, nullptr, pointer, BERTH_KIND_CUDA, nullptr, 4) == BERTH_SUCCESS);
    return value;
  };
  queue_write(1);
  CHECK(read_from_device(first) == 1);
  queue_write(2);
  CHECK(berth::allocate_unique_array<std::uint32_t>(berth::pinned_allocator<std::uint32_t>{}, 1, first)[0] == 2);
  queue_write(3);
  auto const copy = berth::allocate_unique_array<std::uint32_t>(berth::device_allocator<std::uint32_t>{}, 1, first);
  CHECK(read_from_device(copy.get()) == 3);
  finish_cleanly();
}
