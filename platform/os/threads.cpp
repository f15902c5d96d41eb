#include "platform/os/threads.hpp"

#include <linux/membarrier.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

namespace berth::core {
namespace {

long membarrier(int command) noexcept { return syscall(SYS_membarrier, command, 0, 0); }

/// A new thread inherits its maker's mask.
class blocked_signals {
 public:
  blocked_signals() noexcept {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  blocked_signals(blocked_signals const&) = delete;
  blocked_signals& operator=(blocked_signals const&) = delete;
  ~blocked_signals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

void backoff::pause() noexcept {
  using namespace std::chrono_literals;
  if (pauses_ >= 200) return std::this_thread::sleep_for(50us);
  auto const until = clock::now() + (++pauses_ < 8 ? 40ns : 250ns);
  while (clock::now() < until) {
  }
}

void spin_mutex::contend() noexcept {
  backoff patient;
  while (is_held_.load(std::memory_order_relaxed) || is_held_.exchange(true, std::memory_order_acquire)) {
    patient.pause();
  }
}

bool can_fence_all_threads() noexcept {
  long const commands = membarrier(MEMBARRIER_CMD_QUERY);
  return commands > 0 && (commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0;
}

bool fence_all_threads() noexcept {
  if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0) return true;
  membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
  return membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0;
}

std::uint64_t thread_serial() noexcept {
  static std::atomic<std::uint64_t> last{0};
  BERTH_QUICK_THREAD_LOCAL static std::uint64_t own = 0;
  if (own == 0) own = ++last;
  return own;
}

long system_thread_id() noexcept { return syscall(SYS_gettid); }

unsigned usable_cores() noexcept {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? static_cast<unsigned>(CPU_COUNT(&cores)) : 1;
}

std::thread start_thread(std::function<void()> work) {
  blocked_signals const blocked;
  return std::thread{std::move(work)};
}

thread_exit_hook::thread_exit_hook(void (*on_exit)(void*)) noexcept { pthread_key_create(&key_, on_exit); }

void thread_exit_hook::arm(void* state) const noexcept { pthread_setspecific(key_, state); }

}  // namespace berth::core
