#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <thread>

/// A thread_local that costs one instruction to reach, where a shared library's usually costs a call.
#define BERTH_QUICK_THREAD_LOCAL [[gnu::tls_model("initial-exec")]] thread_local

namespace berth::core {

using clock = std::chrono::steady_clock;

/// Waiting for another thread: spins for about as long as a wake-up would take, and then sleeps.
class backoff {
 public:
  void pause() noexcept;

 private:
  int pauses_ = 0;
};

/// For locks that are held for far less time than a wake-up takes. Unlocking is a plain store.
class spin_mutex {
 public:
  void lock() noexcept {
    if (is_held_.exchange(true, std::memory_order_acquire)) contend();
  }
  void unlock() noexcept { is_held_.store(false, std::memory_order_release); }

 private:
  void contend() noexcept;

  std::atomic<bool> is_held_{false};
};

bool can_fence_all_threads() noexcept;

/// Makes every thread execute a memory fence, which spares their fast paths an atomic instruction.
/// Returns false if the kernel refuses.
[[nodiscard]] bool fence_all_threads() noexcept;

/// A number for this thread, from 1, that no other thread ever gets.
std::uint64_t thread_serial() noexcept;

/// The kernel's id of this thread, as profilers and debuggers show it.
long system_thread_id() noexcept;

unsigned usable_cores() noexcept;

/// Starts a thread that takes none of the program's signals.
std::thread start_thread(std::function<void()> work);

/// Calls a function as a thread ends, after the destructors of its thread_local objects.
class thread_exit_hook {
 public:
  explicit thread_exit_hook(void (*on_exit)(void* state)) noexcept;

  /// Arms it for this thread. `state` must not be null.
  void arm(void* state) const noexcept;

 private:
  unsigned key_ = 0;
};

}  // namespace berth::core
