// The classes that wait, and those that watch.

#include "fakes.hpp"
#include "pool/background_thread.hpp"
#include "pool/observer.hpp"
#include "pool/pool.hpp"
#include "pool/pool_lock.hpp"

#include "../rig/cuda_objects.hpp"
#include "../simulator/simulator.hpp"

#include <csignal>
#include <future>

using namespace berth::core;
using namespace std::chrono_literals;

TEST_CASE("device_fence: it waits with or without modules, and says when it has held others up") {
  if (!rig::is_isolated()) return;
  rig::stream const on;
  for (bool const is_stocked : {false, true}) {
    if (is_stocked) device_fence::of(0).stock_up(context_in_use(0));
    rig::delay(on);
    CHECK(device_fence::wait_for(all_devices, device_fence::caller::waiting_thread) != is_stocked);
    CHECK_FALSE(rig::is_busy(on));
  }
  CHECK_FALSE(simulator::has_context(1));
}

TEST_CASE("stress: settling waits for the transfers that have begun, and not for later ones") {
  CHECK_FALSE(driver_transfers::settle());
  auto& all = per_process<driver_transfers>();
  auto early = std::make_unique<driver_transfers::scope>(all);
  auto settled = std::async(std::launch::async, driver_transfers::settle);
  CHECK(settled.wait_for(100ms) == std::future_status::timeout);
  std::atomic<bool> stops{false};
  std::thread others{[&] {
    for (auto open = std::make_unique<driver_transfers::scope>(all); !stops;)
      open = std::make_unique<driver_transfers::scope>(all);
  }};
  early.reset();
  CHECK(settled.get());
  stops = true;
  others.join();
}

TEST_CASE("background_thread: tasks run when they are due, with signals blocked, whatever the last one threw") {
  std::promise<bool> is_blocked;
  std::atomic<bool> has_early_run{false};
  background_thread::schedule(
      [&] {
        sigset_t mask;
        pthread_sigmask(SIG_BLOCK, nullptr, &mask);
        is_blocked.set_value(has_early_run && sigismember(&mask, SIGINT) == 1);
      },
      100ms);
  background_thread::schedule([&] {
    has_early_run = true;
    throw std::runtime_error{"dropped"};
  });
  CHECK(is_blocked.get_future().get());
}

TEST_CASE("observer: it is active only if something is listening") {
  if (!rig::is_isolated("BERTH_DEBUG=off") && !rig::is_isolated("BERTH_DEBUG=on")) return;
  fake_source const source;
  observer const watcher{source, true};
  CHECK(watcher.is_active() == (std::string{std::getenv("BERTH_DEBUG")} == "on"));
  CHECK((watcher.red_zone() == 0 && !observer{}.is_active()));
}

TEST_CASE("pool: validate finds a block that is in two places") {
  pool_recipe recipe;
  recipe.make_source = [] { return std::make_unique<fake_source>(); };
  recipe.is_real = false;
  auto const checked = std::make_shared<pool>(recipe);
  void* twice = checked->allocate(KiB, granule, no_stream);
  for (int i = 0; i < 20; ++i) checked->allocate(KiB, granule, no_stream);
  checked->deallocate(twice, KiB, no_stream);
  checked->validate();
  checked->deallocate(twice, KiB, no_stream);
  CHECK_THROWS_WITH_AS(checked->validate(), doctest::Contains("no byte is in two places"), std::logic_error);
}
