#pragma once

#include <atomic>

namespace berth::core {

/// What is true of the whole process. Each flag is only ever set.
class process {
 public:
  /// How many forks lie between the first process and this one.
  static unsigned generation() noexcept { return generation_.load(std::memory_order_relaxed); }

  /// After main, streams and the driver may be gone.
  static bool is_exiting() noexcept { return is_exiting_.load(std::memory_order_relaxed); }

  /// Call it after CUDA has started: exit handlers run in reverse order, and ours must come first.
  static void watch_for_exit();

  /// The main thread's thread_local objects die before any static object does, which is sooner than an exit
  /// handler can tell. Does nothing in other threads.
  static void watch_for_end_of_main();

  /// For state that a forked child goes on using: `lock` runs before each fork, and `unlock` after it on both
  /// sides.
  static void lock_across_fork(void (*lock)(), void (*unlock)());

 private:
  static inline std::atomic<unsigned> generation_{0};
  static inline std::atomic<bool> is_exiting_{false};
  static bool const counts_forks_;
};

/// The process's one T, which is never destroyed. A forked child gets a new one, since a thread that it lacks may
/// have held the old one's lock. If threads race to make it, the spare ones are destroyed.
template <class T>
T& per_process() {
  struct instance {
    unsigned generation = process::generation();
    T object;
  };
  static std::atomic<instance*> current{nullptr};
  instance* known = current.load(std::memory_order_acquire);
  if (known != nullptr && known->generation == process::generation()) return known->object;
  auto* const made = new instance;
  if (current.compare_exchange_strong(known, made)) return made->object;
  delete made;
  return known->object;
}

}  // namespace berth::core
