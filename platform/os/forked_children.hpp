#pragma once

#include "platform/completion.hpp"

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

namespace berth::core {

/// The children that this process has forked, each of which can read the shared pages that it inherited until it
/// and its own children have exited or called exec. Thread-safe.
class forked_children {
 public:
  /// The number of forks so far, or zero if no child is running. Forks are counted from the first call.
  static std::uint64_t get_fork_count();

  /// Appends a completion for each running child that was forked after get_fork_count() returned `fork_count`.
  static void append_since(std::uint64_t fork_count, std::vector<std::shared_ptr<completion>>& completions);

 private:
  class child;

  static void prepare_fork() noexcept;
  static void finish_fork_in_parent() noexcept;
  static void finish_fork_in_child() noexcept;
  child* add_child();
  void remove_exited() noexcept;

  static int const registration_;  // At load time, since a handler that is added during a fork does not run for it.
  static inline std::atomic<bool> is_tracking_{false};
  static inline std::atomic<unsigned> forks_in_progress_{0};
  static inline thread_local child* forking_ = nullptr;  // The one that this thread is about to fork.

  // Invariant: children_ has each child that may be running. mutex_ is not held across a fork, since another
  // library's fork handler may wait for a thread that is in a pool.
  std::mutex mutex_;
  std::vector<std::shared_ptr<child>> children_;
  child* late_child_ = nullptr;  // For the forks that were in progress when tracking began.
  std::uint64_t fork_count_ = 0, query_count_ = 0;
};

}  // namespace berth::core
