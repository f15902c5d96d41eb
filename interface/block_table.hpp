#pragma once

#include "platform/bytes.hpp"
#include "platform/os/process.hpp"
#include "platform/os/threads.hpp"

#include <array>
#include <mutex>
#include <optional>
#include <unordered_map>

namespace berth::core {

/// Values by a block's address, in shards so that threads seldom meet. After a reset, two blocks may share an
/// address.
template <class Value>
class block_table {
 public:
  void add(address block, Value const& value) {
    shard& home = shard_of(block);
    std::lock_guard const lock{home.mutex};
    home.values.emplace(block, value);
  }

  /// Removes the value for which is_best() holds or else, if `takes_any`, another.
  template <class IsBest>
  std::optional<Value> take(address block, IsBest is_best, bool takes_any) noexcept {
    shard& home = shard_of(block);
    std::lock_guard const lock{home.mutex};
    auto const [first, last] = home.values.equal_range(block);
    auto found = first;
    while (found != last && !is_best(found->second)) ++found;
    if (found == last && takes_any) found = first;
    if (found == last) return std::nullopt;
    return home.values.extract(found).mapped();
  }

  /// Calls visit(address, value) with a shard's lock held.
  template <class Visit>
  void for_each(Visit visit) {
    for (shard& each : shards_) {
      std::lock_guard const lock{each.mutex};
      for (auto const& [block, value] : each.values) visit(block, value);
    }
  }

  void lock() noexcept {
    for (shard& each : shards_) each.mutex.lock();
  }
  void unlock() noexcept {
    for (shard& each : shards_) each.mutex.unlock();
  }

 private:
  static constexpr unsigned shard_bits = 6;

  struct alignas(64) shard {
    spin_mutex mutex;
    std::unordered_multimap<address, Value> values;
  };

  shard& shard_of(address block) noexcept { return shards_[hash_to_bits(block, shard_bits)]; }

  std::array<shard, 1U << shard_bits> shards_;
};

/// The process's one T, which is never destroyed, and which a forked child goes on using. T has lock() and
/// unlock().
template <class T>
T& shared_with_children() {
  static T* const object = [] {
    auto* const instance = new T;  // First, so that a failure leaves no handler to be registered twice.
    process::lock_across_fork([] { shared_with_children<T>().lock(); }, [] { shared_with_children<T>().unlock(); });
    return instance;
  }();
  return *object;
}

}  // namespace berth::core
