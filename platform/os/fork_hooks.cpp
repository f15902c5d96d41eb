#include "platform/os/fork_hooks.hpp"

#include <pthread.h>

#include <mutex>

namespace berth::core {

class fork_hooks {
 public:
  static fork_hooks& all() {
    static auto* const made = new fork_hooks;
    return *made;
  }

  void add(fork_hook& hook) {
    std::lock_guard const lock{mutex_};
    hook.place_ = hooks_.insert(hooks_.end(), &hook);
  }

  void remove(fork_hook& hook) noexcept {
    std::lock_guard const lock{mutex_};
    hooks_.erase(hook.place_);
  }

  bool has_forked() const noexcept { return has_forked_; }

  static void before_fork() noexcept {
    all().mutex_.lock();
    all().has_forked_ = true;
    all().run(&fork_hook::before_);
  }
  static void in_parent() noexcept { all().mutex_.unlock(); }
  static void in_child() noexcept {
    all().run(&fork_hook::in_child_);
    all().hooks_.clear();
    all().has_forked_ = false;
    all().mutex_.unlock();
  }

 private:
  void run(std::function<void()> fork_hook::* which) const noexcept {
    for (fork_hook const* each : hooks_) {
      if (each->*which) (each->*which)();
    }
  }

  // Invariant: hooks_ has each hook of this process that is alive. The lock is held across a fork.
  std::mutex mutex_;
  std::list<fork_hook*> hooks_;
  std::atomic<bool> has_forked_{false};
};

namespace {

int register_fork_handlers() noexcept {
  fork_hooks::all();  // Allocates now, since a fork handler cannot throw.
  return pthread_atfork(fork_hooks::before_fork, fork_hooks::in_parent, fork_hooks::in_child);
}

[[maybe_unused]] int const watches_forks = register_fork_handlers();

}  // namespace

fork_hook::fork_hook(std::function<void()> before, std::function<void()> in_child)
    : before_(std::move(before)), in_child_(std::move(in_child)) {
  fork_hooks::all().add(*this);
}

fork_hook::~fork_hook() {
  if (generation_ == process::generation()) fork_hooks::all().remove(*this);
}

bool fork_hook::has_forked() noexcept { return fork_hooks::all().has_forked(); }

}  // namespace berth::core
