// The mappings that other libraries and other processes depend on, as the simulator counts them.

#include "../rig/subjects.hpp"
#include "../sharing/pools.hpp"
#include "../simulator/simulator.hpp"

#include <berth/device_buffer.hpp>
#include <berth/device_pool.hpp>
#include <berth/pinned_pool.hpp>

#include <dlfcn.h>
#include <sys/socket.h>
#include <unistd.h>

#include <filesystem>
#include <random>

using namespace rig;

namespace {

/// Any library will do, under that name.
void load_library_named(std::string const& name) {
  scratch_folder const folder;
  Dl_info maths{};
  REQUIRE(dladdr(dlsym(dlopen("libm.so.6", RTLD_NOW), "gamma"), &maths) != 0);
  std::filesystem::copy_file(maths.dli_fname, folder.path + "/" + name);
  REQUIRE(dlopen((folder.path + "/" + name).c_str(), RTLD_LAZY) != nullptr);
}

template <class Pool>
void churn(Pool pool, cudaStream_t on) {
  std::mt19937 random{3};
  std::vector<std::pair<void*, std::size_t>> live(6);
  for (int step = 0; step < 300; ++step) {
    auto& [block, bytes] = live[random() % live.size()];
    pool.deallocate(on, block, bytes);
    bytes = 1 + random() % (12 * MiB);
    block = pool.allocate(on, bytes);
    if (step % 30 == 0) pool.trim();
  }
  for (auto const& [block, bytes] : live) pool.deallocate(on, block, bytes);
  pool.validate();
}

}  // namespace

TEST_CASE("no address gets another page once MPI, UCX or libfabric is loaded") {
  for (char const* name : {"libucs.so.0", "libfabric-0a1b2c.so.1", "libmpi.so.40"}) {
    if (!is_isolated(std::string{"LIBRARY="} + name)) continue;
    stream const on;
    berth::device_pool device;
    berth::pinned_pool const pinned;
    churn(device, on), churn(pinned, on);
    void* const early = device.allocate(cudaStream_t{on}, 5 * MiB);
    stamp(on, early, 5 * MiB, 1);
    REQUIRE(simulator::take_replaced_pages() != 0);

    load_library_named(std::getenv("LIBRARY"));
    churn(device, on), churn(pinned, on);
    device.suspend(berth::contents::keep);
    device.resume();
    verify(on, early, 5 * MiB, 1);
    device.deallocate(cudaStream_t{on}, early, 5 * MiB);
    device.trim();
    churn(berth::device_pool{}, on);
    CHECK(simulator::take_replaced_pages() == 0);
    device.trim(), pinned.trim();
    CHECK(device.statistics().reserved_bytes + simulator::live_mappings() == 0);

    berth::pool_options insists;
    insists.backing = berth::backing::pages;
    churn(berth::device_pool{insists}, on);
    CHECK(simulator::take_replaced_pages() != 0);
    return finish_cleanly();
  }
}

TEST_CASE("a buffer that was promised its addresses stays put when a network library is loaded" *
          doctest::skip(has_red_zones())) {
  if (!is_isolated()) return;
  stream const on;
  berth::device_buffer<char> promised(4 * MiB, cudaStream_t{on});
  berth::device_buffer<char> other(40 * MiB, cudaStream_t{on});
  promised.reserve_addresses(200 * MiB);
  char const* const place = promised.data();
  load_library_named("libucs.so.0");
  promised.resize(200 * MiB);
  CHECK(promised.data() == place);
  std::size_t const mappings = simulator::live_mappings();
  other.resize(100 * MiB);
  CHECK(simulator::live_mappings() <= mappings);
}

TEST_CASE("a receiver unmaps the pages that the sender has released, and all once the sender is gone") {
  if (!is_isolated()) return;
  stream const on;
  int ends[2] = {};
  REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  auto pool = shareable();
  send_stamped(ends[0], pool, on, 2 * MiB, 1);
  send_stamped(ends[0], pool, on, 20 * MiB, 2);
  on.wait();
  berth::shared_block kept = berth::receive_block_async(ends[1], on);
  static_cast<void>(berth::receive_block_async(ends[1], on));
  constexpr std::size_t sides = 2, board = 1;
  CHECK(simulator::live_mappings() == sides * (board + 11));
  pool.trim();
  CHECK(eventually([] { return simulator::live_mappings() == sides * (board + 1); }));
  kept = {};
  close(ends[0]), close(ends[1]);
  CHECK(eventually([] { return simulator::live_mappings() == 1; }));
}

TEST_CASE("a driver that cannot share memory says so") {
  if (!is_isolated("SIMULATED_DRIVER=12010")) return;
  CHECK_THROWS_WITH_AS(static_cast<void>(shareable<berth::pinned_pool>().allocate_sync(KiB)),
                       doctest::Contains("CUDA 12.2"), berth::device_error);
}

TEST_CASE("beside NCCL, a block that a graph may have registered is whole and keeps its pages" *
          doctest::skip(has_red_zones())) {
  struct scenario {
    char const* variables;
    bool uses_pages, can_suspend;
  };
  for (auto const [variables, uses_pages, can_suspend] :
       {scenario{"SIMULATED_NCCL=22707", false, true}, scenario{"SIMULATED_NCCL=22803", true, false},
        scenario{"SIMULATED_NCCL=22707 NCCL_GRAPH_REGISTER=0", true, true}}) {
    if (!in_child()) {
      is_isolated(std::string{variables} + " SCENARIO='" + variables + "'");
      continue;
    }
    if (std::string_view{variables} != std::getenv("SCENARIO")) continue;
    REQUIRE(dlopen(MOCK_NCCL, RTLD_LAZY) != nullptr);
    stream const on;
    berth::device_pool const pool;
    berth::device_buffer<char> buffer(8 * MiB, {on, pool});
    stamp(on, buffer.data(), buffer.size(), 1);
    CHECK((simulator::live_mappings() != 0) == uses_pages);
    if (can_suspend) {
      pool.suspend(berth::contents::keep);
      pool.resume();
    } else {
      CHECK_THROWS_WITH_AS(pool.suspend(berth::contents::keep), doctest::Contains("NCCL_GRAPH_REGISTER=0"),
                           std::logic_error);
    }
    CHECK((simulator::take_replaced_pages() != 0) == (uses_pages && can_suspend));
    verify(on, buffer.data(), buffer.size(), 1);
    buffer.resize(16 * MiB);
    finish_cleanly();
  }
}
