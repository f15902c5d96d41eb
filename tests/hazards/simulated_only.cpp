// What one GPU cannot show, or must not be asked to: several devices, and exhaustion of the host.

#include "../rig/subjects.hpp"
#include "../simulator/simulator.hpp"

#include <berth/device_allocator.hpp>
#include <berth/order_after.hpp>
#include <berth/pinned_vector.hpp>
#include <berth/pooled.hpp>
#include <berth/stream_ordered.hpp>

#include <thread>

using namespace rig;

namespace {

/// Makes a device current, and then GPU 0 again.
struct on_device {
  explicit on_device(int device) { REQUIRE_CUDA(cudaSetDevice(device)); }
  ~on_device() { cudaSetDevice(0); }
};

int current_device() {
  int device = -1;
  cudaGetDevice(&device);
  return device;
}

}  // namespace

TEST_CASE("the simulator reports a race, a release under work, and a dead stream") {
  if (!is_isolated()) return;
  void* memory = nullptr;
  REQUIRE_CUDA(cudaMallocHost(&memory, KiB));
  cudaStream_t dead = nullptr;
  {
    stream const first;
    stream const second;
    stamp(first, memory, KiB, 1);
    stamp(second, static_cast<char*>(memory) + 512, 4, 2);
    CHECK(take_faults().size() == 1);
    stamp_from_host(memory, 4, 3);
    CHECK(take_faults().size() == 1);
    dead = first;
  }
  CHECK(cudaStreamSynchronize(dead) != cudaSuccess);
  CHECK(take_faults().size() == 1);
  {
    on_device const other{1};
    stamp(nullptr, static_cast<char*>(memory) + 768, 4, 4);
  }
  REQUIRE_CUDA(cudaFreeHost(memory));
  CHECK(take_faults().size() == 2);
}

TEST_CASE("the simulator reports a wait where none is allowed, and a race between the branches of a graph") {
  stream const first;
  stream const second;
  {
    no_waiting const checked;
    first.wait();
  }
  CHECK(take_faults().size() == 1);
  berth::pinned_vector<int> values(1);
  graph const racing{first, [&] {
                       berth::order_after(second, first);
                       stamp(first, values.data(), 4, 1);
                       stamp(second, values.data(), 4, 2);
                       berth::order_after(first, second);
                     }};
  CHECK(take_faults().size() == 1);
}

TEST_CASE("pinned or managed memory is really exhausted") {
  if (!is_isolated()) return;
  simulator::set_host_capacity(16 * MiB);
  FOR_EACH_SUBJECT(kind, on_host) {
    auto const from = kind.make(nullptr);
    block const held{from, 10 * MiB};
    CHECK_THROWS_WITH_AS(block(from, 10 * MiB), doctest::Contains("too little left"), berth::out_of_memory);
    block{from, 5 * MiB}.fill(kind, nullptr, 1);
    CHECK(cudaGetLastError() == cudaSuccess);
  }
}

TEST_CASE("memory is short while another thread is still giving some back") {
  if (!is_isolated()) return;
  simulator::set_host_capacity(16 * MiB);
  berth::pinned_pool const shrinking;
  shrinking.reserve(10 * MiB);
  std::thread trimmer{[&] { simulator::slow_this_thread(), shrinking.trim(); }};
  while (shrinking.statistics().largest_free_block != 0) std::this_thread::yield();
  CHECK_NOTHROW(berth::pinned_vector<char>(10 * MiB));
  trimmer.join();
}

TEST_CASE("a count that overflows makes no driver call") {
  FOR_EACH_SUBJECT(kind) {
    stream const on;
    auto const from = kind.make(on);
    block{from, KiB}.free();
    std::size_t const before = simulator::driver_calls();
    CHECK_THROWS_AS(block(from, SIZE_MAX - 1), std::bad_alloc);
    CHECK(simulator::driver_calls() == before);
  }
}

TEST_CASE("a pooled free makes no driver call") {
  FOR_EACH_SUBJECT(kind, deferred) {
    auto const from = kind.make(nullptr);
    std::vector<block> blocks;
    blocks.reserve(10'000);
    for (int i = 0; i < 10'000; ++i) blocks.emplace_back(from, 4 * KiB);
    std::size_t const before = simulator::driver_calls();
    blocks.clear();
    CHECK(simulator::driver_calls() == before);
  }
}

TEST_CASE("another device is current at the free") {
  FOR_EACH_SUBJECT(kind) {
    stream const own;
    for (cudaStream_t on : {cudaStream_t{own}, cudaStreamLegacy, cudaStreamPerThread}) {
      auto const from = kind.make(on, limited_to(2 * MiB));
      block first{from, 2 * MiB};
      first.keep_busy(on, 1);
      {
        on_device const other{1};
        first.free();
        if (kind.is(own_pool)) block{from, 2 * MiB}.fill(kind, on, 2);
        from->trim();
        CHECK(current_device() == 1);
        REQUIRE_CUDA(cudaDeviceSynchronize());
      }
      finish_cleanly();
    }
  }
}

TEST_CASE("allocators on a default stream are equal only where it is the same stream") {
  using allocator = berth::stream_ordered<berth::pinned_allocator<int>>;
  allocator const legacy{cudaStreamLegacy};
  allocator const per_thread{cudaStreamPerThread};
  CHECK(per_thread == allocator{cudaStreamPerThread});
  std::thread{[&] {
    CHECK(legacy == allocator{cudaStreamLegacy});
    CHECK(per_thread != allocator{cudaStreamPerThread});
  }}.join();
  on_device const other{1};
  CHECK(legacy != allocator{cudaStreamLegacy});
}

TEST_CASE("a wait covers every device that can reach the memory") {
  if (!is_isolated()) return;
  REQUIRE_CUDA(cudaSetDevice(0));
  REQUIRE_CUDA(cudaSetDevice(1));
  REQUIRE_CUDA(cudaDeviceEnablePeerAccess(0, 0));
  FOR_EACH_SUBJECT(kind, 0, ordered) {
    REQUIRE_CUDA(cudaSetDevice(1));
    stream const remote;
    REQUIRE_CUDA(cudaSetDevice(0));
    auto const from = kind.make(nullptr, limited_to(2 * MiB));
    block{from, 2 * MiB}.keep_busy(remote, 1);
    block{from, 2 * MiB}.fill(kind, nullptr, 2);
    remote.wait();
    finish_cleanly();
  }
}

TEST_CASE("a program that uses only GPU 1 makes no context on GPU 0") {
  if (!is_isolated()) return;
  REQUIRE_CUDA(cudaSetDevice(1));
  stream const on;
  std::thread{[&] {  // A fresh thread has no context.
    for (subject const& kind : subjects(on_host)) {
      for (cudaStream_t each : {cudaStream_t{on}, cudaStream_t{}, cudaStreamLegacy})
        block{kind.make(each), MiB}.free();
    }
    block{subjects(ordered, on_host | own_pool).front().make(nullptr)->on(on), MiB}.free();
  }}
      .join();
  FOR_EACH_SUBJECT(kind) block{kind.make(on), MiB}.stamp(on, 1);
  CHECK_FALSE(simulator::has_context(0));
}

TEST_CASE("resetting another device leaves a pool's blocks alone, and its streams untouched") {
  if (!is_isolated()) return;
  FOR_EACH_SUBJECT(kind, ordered | on_host) {
    auto const from = kind.make(nullptr);
    block const kept{from, KiB};
    kept.fill(kind, nullptr, 1);
    {
      on_device const other{1};
      stream doomed;
      block{from->on(doomed), 20 * MiB}.stamp(doomed, 2);
      block const orphan{from->on(doomed), KiB};
      reset_device();
      doomed.forget();
    }
    block{from, 20 * MiB}.fill(kind, nullptr, 3);
    kept.verify(nullptr, 1);
    finish_cleanly();
  }
}
