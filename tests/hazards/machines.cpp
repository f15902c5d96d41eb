// Machines and drivers that we do not have, as CUDA's documentation describes them.

#include "../rig/subjects.hpp"
#include "../simulator/simulator.hpp"

#include <berth/any_allocator.hpp>
#include <berth/device_allocator.hpp>
#include <berth/device_buffer.hpp>
#include <berth/device_pool.hpp>
#include <berth/managed_vector.hpp>
#include <berth/pinned_vector.hpp>
#include <berth/pooled.hpp>

#include <cuda.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <list>
#include <thread>

using namespace rig;

namespace {

std::string without(CUdevice_attribute attribute) { return "SIMULATED_WITHOUT=" + std::to_string(attribute); }

/// Runs the current test case in a child for each setting. True in those.
bool is_isolated_with_each(std::vector<std::string> const& settings) {
  return std::any_of(settings.begin(), settings.end(), [](std::string const& each) { return is_isolated(each); });
}

void use_every_subject() {
  FOR_EACH_SUBJECT(kind) {
    stream const first;
    stream const second;
    for (auto const& options : {limited_to(4 * MiB), berth::pool_options{}}) {
      auto const from = kind.make(first, options);
      block{from, MiB}.keep_busy(first, 1);
      block{from, 3 * MiB}.keep_busy(first, 1);
      block{from->on(second), 4 * MiB}.fill(kind, second, 2);
      from->trim();
    }
  }
  finish_cleanly();
  CHECK(simulator::held_bytes() == 0);
}

bool can_use(int device, void* block) {
  REQUIRE_CUDA(cudaSetDevice(device));
  stamp(nullptr, block, KiB, 1);
  REQUIRE_CUDA(cudaDeviceSynchronize());
  REQUIRE_CUDA(cudaSetDevice(0));
  return take_faults().empty();
}

}  // namespace

TEST_CASE("every allocator works on a device that lacks any one attribute, or refuses what it promises") {
  bool const is_child = is_isolated_with_each(
      {without(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED),
       without(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM),
       without(CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED), without(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS),
       without(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED),
       "SIMULATED_WITHOUT=134",  // The host's NUMA node.
       "SIMULATED_REFUSES=registering", "SIMULATED_REFUSES=rdma", "SIMULATED_REFUSES=host_pages",
       "SIMULATED_REFUSES=rdma_access", "SIMULATED_REFUSES=direct_io", "SIMULATED_DRIVER=12000",
       "SIMULATED_DEVICES=1", "SIMULATED_PEERS=2"});
  if (is_child) use_every_subject();
}

TEST_CASE("a fence that does not wait is found out, and another takes its place") {
  if (is_isolated_with_each(
          {"SIMULATED_NO_WAIT=unload", "SIMULATED_NO_WAIT=unload,free", "SIMULATED_REFUSES=modules"})) {
    use_every_subject();
  }
}

TEST_CASE("fences hold up nobody while there are modules, and are counted once there are none") {
  if (!is_isolated("SIMULATED_DEVICES=1") && !is_isolated("SIMULATED_DEVICES=1 SIMULATED_REFUSES=modules")) return;
  bool const has_modules = std::getenv("SIMULATED_REFUSES") == nullptr;
  // The fence stops loading modules if its thread is preempted, and starts again in a new context.
  REQUIRE(eventually([has_modules] {
    if (!has_modules) return true;
    berth::pinned_pool first;
    first.deallocate(first.allocate(40 * MiB), 40 * MiB);
    first.trim();
    if (simulator::loaded_modules() > 4000) return true;
    reset_device();
    return false;
  }));
  stream const on;
  berth::pinned_pool pool;
  berth::pinned_vector<char> waiting(KiB);
  void* large = pool.allocate(40 * MiB);
  CHECK((simulator::loaded_modules() > 0) == has_modules);
  std::size_t const before = simulator::stalls();
  delay(on);
  pool.deallocate(large, 40 * MiB);
  CHECK(eventually([&] { return !is_busy(on) && (has_modules || pool.statistics().waits == 1); }));
  waiting = {};
  waiting.shrink_to_fit();
  CHECK((simulator::stalls() == before) == has_modules);
}

TEST_CASE("the stock of modules is filled again while the device is idle") {
  if (!is_isolated("SIMULATED_DEVICES=1")) return;
  berth::pinned_pool pool;
  for (int i = 0; i < 6000; ++i) {
    pool.deallocate(pool.allocate(KiB), KiB);
    pool.trim();
  }
  CHECK(eventually([&] {
    pool.deallocate(pool.allocate(KiB), KiB);
    pool.trim();
    return simulator::loaded_modules() > 0;
  }));
}

TEST_CASE("a host that runs far ahead of its stream waits for that stream rather than pin all its memory") {
  if (!is_isolated("SIMULATED_DEVICES=1")) return;
  stream const on;
  stream const unrelated;
  berth::pinned_pool pool;
  delay(unrelated);
  std::size_t const bytes = berth_host_memory() / 64;
  for (int i = 0; i < 12 && !has_red_zones(); ++i) {
    void* block = pool.allocate(cudaStream_t{on}, bytes);
    stamp(on, block, KiB, 1);
    pool.deallocate(cudaStream_t{on}, block, bytes);
  }
  CHECK(pool.statistics().peak_reserved_bytes <= 6 * bytes);
  CHECK(is_busy(unrelated));
}

TEST_CASE("where the host may not touch managed memory beside a kernel, vectors can still be made then") {
  if (!is_isolated(without(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS))) return;
  FOR_EACH_SUBJECT(kind, on_host) {
    stream const unrelated;
    auto const from = kind.make(nullptr);
    delay(unrelated);
    block{from, KiB}.fill(kind, nullptr, 1);
    finish_cleanly();
  }
}

TEST_CASE("a pooled managed block carries no advice of its last owner's") {
  using vector = std::vector<char, berth::pooled<berth::managed_allocator<char>>>;
  for (std::size_t const bytes : {8 * KiB, 2 * MiB}) {
    berth::managed_pool const pool{limited_to(bytes)};
    {
      vector const first(bytes, pool);
      berth::advise(first, cudaMemAdviseSetReadMostly);
      berth::advise(first, cudaMemAdviseSetPreferredLocation, 0);
      CHECK(simulator::has_advice(&first[bytes / 2]));
    }
    CHECK_FALSE(simulator::has_advice(&vector(bytes, pool)[bytes / 2]));
  }
}

TEST_CASE("a peer GPU may use pooled memory, even if it starts after the pool has grown" *
          doctest::skip(has_red_zones())) {
  if (!is_isolated()) return;
  berth::device_pool pool;
  void* early = pool.allocate(KiB);
  CHECK_FALSE(simulator::has_context(1));
  CHECK(can_use(1, early));

  berth::pool_options options;
  options.peers = {1};
  void* for_one = berth::device_pool{options}.allocate(KiB);
  CHECK((can_use(1, for_one) && !can_use(2, for_one)));
  CHECK(can_use(1, berth::device_pool{limited_to(MiB)}.allocate(KiB)));  // Too small for a page.
  options.device = 7;
  CHECK_THROWS_WITH_AS(berth::device_pool{options}, doctest::Contains("there is no GPU 7"), std::invalid_argument);
}

TEST_CASE("beside a GPU that is no peer, copies work both ways and the peers are still let in") {
  if (!is_isolated("SIMULATED_PEERS=2")) return;
  berth::device_pool first;
  auto* const here = static_cast<std::uint32_t*>(first.allocate(KiB));
  stamp(nullptr, here, KiB, 7);
  REQUIRE_CUDA(cudaSetDevice(2));
  berth::pool_options alone;
  alone.peers.emplace();
  auto* const there = static_cast<std::uint32_t*>(berth::device_pool::get_default().allocate(KiB));
  auto* const mapped = static_cast<std::uint32_t*>(berth::device_pool{alone}.allocate(KiB));
  REQUIRE_CUDA(cudaSetDevice(0));
  REQUIRE_CUDA(cudaMemcpyAsync(there, here, KiB, cudaMemcpyDefault, nullptr));
  finish_cleanly();
  berth::copy(here, 1, mapped);
  berth::copy(mapped, 1, here);
  CHECK(read(there, 1).front() == 7);
  finish_cleanly();

  REQUIRE_CUDA(cudaSetDevice(1));
  berth::pooled<berth::device_allocator<char>> const admits{first};
  CHECK((can_use(1, here) && !can_use(2, here)));
  alone.peers = {2};
  CHECK_THROWS_WITH_AS(berth::device_pool{alone}, doctest::Contains("GPU 2 cannot reach"), std::invalid_argument);
}

TEST_CASE("more than eight peers fail no allocation, and those in use come first" *
          doctest::skip(has_red_zones())) {
  if (!is_isolated("SIMULATED_DEVICES=12")) return;
  REQUIRE_CUDA(cudaSetDevice(11));
  REQUIRE_CUDA(cudaSetDevice(0));
  CHECK(can_use(11, berth::device_pool::get_default().allocate(KiB)));
  for (int device = 11; device >= 0; --device) REQUIRE_CUDA(cudaSetDevice(device));
  CHECK(can_use(1, berth::device_pool{limited_to(MiB)}.allocate(KiB)));
}

TEST_CASE("a job that never repeats does not pile up mappings" * doctest::skip(has_red_zones())) {
  if (!is_isolated("SIMULATED_DEVICES=1")) return;
  stream const on;
  auto const from = subjects(ordered | on_gpu_only | own_pool).front().make(on);
  std::list<block> live;
  for (std::size_t i = 0; i < 3000; ++i) {
    live.emplace_back(from, (20 + i * 7919 % 400) * MiB).stamp(on, 1);
    if (live.size() > 8) live.erase(std::next(live.begin(), static_cast<std::ptrdiff_t>(i * 31 % 8)));
    if (i % 10 == 0) let_run(on, SIZE_MAX);
  }
  CHECK(simulator::live_mappings() < 6 * from->statistics().reserved_bytes / (16 * MiB));
  from->validate();
  finish_cleanly();
}

TEST_CASE("a driver that is too old is an error, and not a reason to use host memory") {
  if (!is_isolated("SIMULATED_DRIVER=11080")) return;
  CHECK_THROWS_WITH_AS(berth::has_device(), doctest::Contains("cudaErrorInsufficientDriver"), berth::device_error);
  CHECK_THROWS_AS(berth::pinned_vector<int>(1), berth::device_error);
}

TEST_CASE("with no driver, or a driver but no device, pinned memory is host memory") {
  if (!is_isolated("SIMULATED_DRIVER=0") && !is_isolated("SIMULATED_DEVICES=0")) return;
  CHECK_FALSE(berth::has_device());
  CHECK(berth::pinned_vector<int>(1000, 7).back() == 7);
  CHECK(simulator::held_bytes() == 0);
}

TEST_CASE("a device pool keeps its pages where cuMemSetAccess fails with the RDMA flag" *
          doctest::skip(has_red_zones())) {
  if (!is_isolated("SIMULATED_REFUSES=rdma_access")) return;
  block const mapped{subjects(ordered | own_pool | on_gpu_only).front().make(nullptr), 2 * MiB};
  CHECK(simulator::live_mappings() == 1);
}

TEST_CASE("pinned memory on a stream takes direct I/O where the driver's host pages do not") {
  if (!is_isolated("SIMULATED_REFUSES=direct_io")) return;
  block const target{subjects(ordered | own_pool | pinned).front().make(nullptr), 2 * MiB};
  std::ifstream zeros{"/dev/zero"};
  CHECK(zeros.read(static_cast<char*>(target.get()), 2 * MiB).good());
  CHECK(simulator::live_mappings() == 0);
}

TEST_CASE("an integrated GPU may use the memory that the page cache holds" * doctest::skip(has_red_zones())) {
  if (!is_isolated("SIMULATED_INTEGRATED=1")) return;
  auto const from = subjects(ordered | own_pool | on_gpu_only).front().make(nullptr);
  block const large{from, GiB};
  CHECK((simulator::live_mappings() != 0 && from->statistics().waits == 0));
}

TEST_CASE("a V100 can load the modules that fences unload") {
  if (!is_isolated("SIMULATED_ARCHITECTURE=70")) return;
  block const first{subjects(deferred | on_gpu_only).front().make(nullptr), KiB};
  CHECK(simulator::loaded_modules() > 0);
}

TEST_CASE("with host pages of 64 KiB, a new managed block leaves its neighbours' advice alone") {
  if (!is_isolated("SIMULATED_HOST_PAGE_KIB=64")) return;
  auto const from = subjects(deferred | managed).front().make(nullptr);
  block const advised{from, 72 * KiB};
  REQUIRE(berth_advise(advised.get(), advised.bytes, cudaMemAdviseSetReadMostly, 0) == BERTH_SUCCESS);
  block const neighbour{from, 72 * KiB};
  CHECK(simulator::has_advice(static_cast<char*>(advised.get()) + advised.bytes - 1));
}

static void limit_address_space(std::size_t available_bytes) {
  std::size_t page_count = 0;
  std::ifstream{"/proc/self/statm"} >> page_count;
  std::size_t const limit_bytes = page_count * static_cast<std::size_t>(getpagesize()) + available_bytes;
  rlimit const limit{limit_bytes, limit_bytes};
  REQUIRE(setrlimit(RLIMIT_AS, &limit) == 0);
}

TEST_CASE("addresses that many buffers and pools reserve ahead leave the process enough of its limit" *
          doctest::skip(has_red_zones())) {
  if (!is_isolated()) return;
  stream const on;
  limit_address_space(12 * GiB);
  berth::device_pool const pool;
  std::vector<berth::device_buffer<char>> buffers;
  for (int index = 0; index < 40; ++index) {
    buffers.emplace_back(33 * MiB, berth::device_buffer<char>::allocator_type{on, pool});
    buffers.emplace_back(2 * MiB, buffers.back().get_allocator());  // Keeps the first from growing in place.
    buffers[buffers.size() - 2].resize(40 * MiB);
  }
  for (int index = 0; index < 10; ++index)
    buffers.emplace_back(70 * MiB, berth::device_buffer<char>::allocator_type{on, berth::device_pool{}});
  void* unrelated = nullptr;
  CHECK(cudaMalloc(&unrelated, 2 * GiB) == cudaSuccess);
}

TEST_CASE("where address space is short, a smaller range is tried and nothing waits" *
          doctest::skip(has_red_zones())) {
  if (!is_isolated_with_each({"SIMULATED_REFUSES=large_ranges", "ADDRESS_LIMIT=1"})) return;
  stream const on;
  if (std::getenv("ADDRESS_LIMIT") != nullptr) limit_address_space(12 * GiB);
  berth::device_pool const pool;
  berth::device_buffer<char> buffer(8 * MiB, {on, pool});
  std::vector<berth::device_buffer<char>> others;
  {
    no_waiting const checked;
    for (std::size_t bytes = 16 * MiB; bytes <= 512 * MiB; bytes *= 2) buffer.resize(bytes);
    while (others.size() < 10) others.emplace_back(100 * MiB, buffer.get_allocator());
  }
  buffer.resize(GiB);
  CHECK(pool.statistics().waits == 0);
  void* unrelated = nullptr;
  CHECK(cudaMalloc(&unrelated, 4 * GiB) == cudaSuccess);
}

TEST_CASE("pinned memory stays under the control group's limit") {
  if (!is_isolated_with_each({"SIMULATED_CGROUP_MIB=256", "SIMULATED_CGROUP_MIB=256 SIMULATED_CGROUP_PAGES=1"}))
    return;
  stream const on;
  auto const try_allocate = [](std::shared_ptr<allocator> const& from, std::size_t bytes,
                               std::list<block>& blocks) {
    try {
      blocks.emplace_back(from, bytes);
      return true;
    } catch (std::bad_alloc const&) {
      return false;
    }
  };
  FOR_EACH_SUBJECT(kind, pinned) {
    auto const from = kind.make(on);
    {
      INFO("concurrent requests");
      std::list<block> blocks[4];
      std::vector<std::jthread> threads;
      for (auto& thread_blocks : blocks)
        threads.emplace_back([&] { try_allocate(kind.make(on, limited_to(GiB)), 150 * MiB, thread_blocks); });
      threads.clear();
      CHECK(std::ranges::count(blocks, 1U, &std::list<block>::size) <= 1);
    }
    REQUIRE(eventually([&] { return from->trim(), simulator::held_bytes() == 0; }));
    if (kind.is(own_pool)) {
      INFO("a stream that lags behind the host");
      from->set_limit(GiB);
      for (int round = 0; round < 100; ++round) block{from, 4 * MiB}.stamp(on, 1);
      CHECK(from->statistics().peak_reserved_bytes <= 64 * MiB);
    }
    std::list<block> blocks;
    while (blocks.size() < 40 && try_allocate(from, 10 * MiB, blocks)) CHECK(simulator::held_bytes() <= 256 * MiB);
    CHECK(blocks.size() >= 20);
    blocks.clear();
    from->trim();
  }
}

TEST_CASE("a page that fails to map is not chosen again, and the allocation succeeds" *
          doctest::skip(has_red_zones())) {
  if (!is_isolated()) return;
  stream const on;
  berth::device_pool const pool{limited_to(GiB)};
  {
    berth::device_buffer<char> const freed(40 * MiB, {on, pool});
    simulator::break_page(freed.data() + 38 * MiB);
  }
  // It does not fit the freed block's addresses, and so is given some of its pages.
  berth::device_buffer<char> moved(100 * MiB, {on, pool});
  berth::device_buffer<char> const neighbour(30 * MiB, {on, pool});
  CHECK(simulator::count_broken_mappings() == 1);

  stamp(on, moved.data(), moved.size(), 1);
  simulator::break_page(moved.data() + 20 * MiB);
  moved.reserve_addresses(500 * MiB);
  verify(on, moved.data(), moved.size(), 1);
  CHECK(simulator::count_broken_mappings() == 2);
  pool.validate();
  finish_cleanly();
}
