#pragma once

#include "platform/bytes.hpp"
#include "platform/foreign_runtime.hpp"
#include "platform/os/threads.hpp"

#include <atomic>
#include <unordered_map>

namespace berth::core {

/// The address ranges that berth has from CUDA, for a forked child, which cannot ask the driver. Thread-safe.
class placement_table {
 public:
  /// A range is left out if the host has no memory to record it.
  static void add(extent range, placement where) noexcept;
  static void remove(address start) noexcept;

  /// placement::elsewhere for an address in none of the ranges.
  static placement find(address pointer) noexcept;

 private:
  struct entry {
    std::atomic<address> start{0};
    std::atomic<std::size_t> bytes{0};  ///< Written last, and zero while the entry is unused.
    std::atomic<placement> where{placement::elsewhere};
    entry* older = nullptr;
    entry* next_unused = nullptr;
  };

  // Invariant: every entry is linked from newest_ for ever, so find() needs no lock, which a fork might find held.
  // Each is also either in used_, by its start, or linked from unused_. mutex_ guards those two.
  static inline std::atomic<entry*> newest_{nullptr};
  spin_mutex mutex_;
  std::unordered_map<address, entry*> used_;
  entry* unused_ = nullptr;
};

}  // namespace berth::core
