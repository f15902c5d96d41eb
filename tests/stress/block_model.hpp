#pragma once

#include "../rig/rig.hpp"

#include <map>
#include <mutex>

/// The address ranges that are live in any thread. It fails the test case if two overlap. Thread-safe.
class block_model {
 public:
  /// Call it after the allocation.
  void add(void const* start, std::size_t bytes) {
    auto const first = reinterpret_cast<std::uintptr_t>(start);
    std::lock_guard const lock{mutex_};
    auto const next = starts_by_end_.upper_bound(first);
    if (next != starts_by_end_.end() && next->second < first + bytes)
      FAIL_CHECK("a new block of " << bytes << " bytes overlaps a live one of " << next->first - next->second);
    starts_by_end_[first + bytes] = first;
  }

  /// Call it before the free.
  void remove(void const* start, std::size_t bytes) {
    std::lock_guard const lock{mutex_};
    starts_by_end_.erase(reinterpret_cast<std::uintptr_t>(start) + bytes);
  }

  std::size_t count_bytes() const {
    std::lock_guard const lock{mutex_};
    std::size_t bytes = 0;
    for (auto const& [end, start] : starts_by_end_) bytes += end - start;
    return bytes;
  }

 private:
  mutable std::mutex mutex_;
  std::map<std::uintptr_t, std::uintptr_t> starts_by_end_;
};
