#include "pool/registry.hpp"

#include <cstdlib>

namespace berth::core {

std::shared_ptr<pool> pool_registry::add(pool_recipe recipe) {
  auto made = std::make_shared<pool>(std::move(recipe));
  auto& own = per_process<pool_registry>();
  std::lock_guard const lock{own.mutex_};
  return own.pools_[made.get()] = made;
}

void pool_registry::remove(pool const& leaving) noexcept {
  succeeds([&] {
    auto& own = per_process<pool_registry>();
    std::lock_guard const lock{own.mutex_};
    own.pools_.erase(&leaving);
  });
}

void pool_registry::trim_all_but(pool const* spared) {
  for (auto const& each : all()) {
    if (each.get() != spared) succeeds([&] { each->trim(); });
  }
}

void pool_registry::trim_all_at_exit() {
  static int const registered = std::atexit([] { succeeds([] { trim_all_but(nullptr); }); });
  static_cast<void>(registered);
}

std::shared_ptr<pool> pool_registry::owner_of(address at, bool (*is_candidate)(memory_source const&)) {
  for (auto const& each : all()) {
    if (is_candidate(each->source()) && each->owns(at)) return each;
  }
  return nullptr;
}

std::vector<std::shared_ptr<pool>> pool_registry::all() {
  auto& own = per_process<pool_registry>();
  std::lock_guard const lock{own.mutex_};
  std::vector<std::shared_ptr<pool>> copies;
  copies.reserve(own.pools_.size());
  for (auto const& each : own.pools_) copies.push_back(each.second);
  return copies;
}

}  // namespace berth::core
