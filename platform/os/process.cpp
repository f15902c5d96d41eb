#include "platform/os/process.hpp"

#include "platform/os/threads.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>

namespace berth::core {

bool const process::counts_forks_ = pthread_atfork(nullptr, nullptr, [] { ++generation_; }) == 0;

void process::watch_for_exit() {
  std::atexit([] { is_exiting_ = true; });
}

void process::watch_for_end_of_main() {
  struct sentinel {
    bool is_main = system_thread_id() == getpid();
    ~sentinel() {
      if (is_main) is_exiting_ = true;
    }
  };
  if (is_exiting()) return;
  thread_local sentinel const watching;
}

void process::lock_across_fork(void (*lock)(), void (*unlock)()) { pthread_atfork(lock, unlock, unlock); }

}  // namespace berth::core
