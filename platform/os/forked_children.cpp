#include "platform/os/forked_children.hpp"

#include "platform/bytes.hpp"
#include "platform/errors.hpp"
#include "platform/os/process.hpp"
#include "platform/os/threads.hpp"

#include <pthread.h>
#include <sys/shm.h>

#include <algorithm>
#include <cerrno>
#include <iterator>
#include <utility>

namespace berth::core {

/// A System V segment that only the child has attached. The kernel destroys it when the last process that inherited
/// it exits or calls exec. Unlike a pipe, it takes no descriptor and survives a child that closes all of its own.
/// If the segment cannot be created, the child counts as running for ever.
class forked_children::child final : public completion {
 public:
  /// Call it just before the fork, and finish_fork() in the parent afterwards.
  child() noexcept : segment_(shmget(IPC_PRIVATE, 1, 0600)) {
    if (segment_ < 0) return;
    attachment_ = shmat(segment_, nullptr, SHM_RDONLY);
    shmctl(segment_, IPC_RMID, nullptr);
    if (to_address(attachment_) != UINTPTR_MAX) return;
    attachment_ = nullptr;
    segment_ = -1;
  }

  void finish_fork(std::uint64_t fork_number) noexcept {
    fork_number_ = fork_number;
    if (attachment_ != nullptr) shmdt(std::exchange(attachment_, nullptr));
  }

  std::uint64_t get_fork_number() const noexcept { return fork_number_; }

  void poll() noexcept override {
    shmid_ds status{};
    if (is_known_done() || segment_ < 0 || shmctl(segment_, IPC_STAT, &status) == 0) return;
    if (errno == EINVAL || errno == EIDRM) set_done(true);
  }
  void wait() override {
    for (backoff waiting; !is_known_done(); waiting.pause()) poll();
  }
  bool is_bound_to_end() override { return is_known_done(); }

 private:
  std::uint64_t fork_number_ = UINT64_MAX;  // Until the fork has finished, it follows every allocation.
  int segment_;
  void* attachment_ = nullptr;
};

int const forked_children::registration_ =
    pthread_atfork(prepare_fork, finish_fork_in_parent, finish_fork_in_child);

std::uint64_t forked_children::get_fork_count() {
  constexpr std::uint64_t queries_per_poll = 256;
  auto& self = per_process<forked_children>();
  std::lock_guard const lock{self.mutex_};
  if (!is_tracking_) {
    // A fork that has passed prepare_fork() may still be waiting in another library's handler.
    is_tracking_ = true;
    if (forks_in_progress_ != 0) succeeds([&] { self.late_child_ = self.add_child(); });
  }
  if (++self.query_count_ % queries_per_poll == 0) self.remove_exited();
  return self.children_.empty() ? 0 : self.fork_count_;
}

void forked_children::append_since(std::uint64_t fork_count,
                                   std::vector<std::shared_ptr<completion>>& completions) {
  auto& self = per_process<forked_children>();
  std::lock_guard const lock{self.mutex_};
  auto const is_later = [fork_count](auto const& entry) { return entry->get_fork_number() > fork_count; };
  if (std::ranges::none_of(self.children_, is_later)) return;
  self.remove_exited();
  std::ranges::copy_if(self.children_, std::back_inserter(completions), is_later);
}

void forked_children::prepare_fork() noexcept {
  ++forks_in_progress_;
  if (!is_tracking_) return;
  succeeds([] {
    auto& self = per_process<forked_children>();
    std::lock_guard const lock{self.mutex_};
    forking_ = self.add_child();
  });
}

void forked_children::finish_fork_in_parent() noexcept {
  bool const is_last = --forks_in_progress_ == 0;
  if (!is_tracking_) return;
  succeeds([is_last] {
    auto& self = per_process<forked_children>();
    std::lock_guard const lock{self.mutex_};
    if (forking_ != nullptr) std::exchange(forking_, nullptr)->finish_fork(++self.fork_count_);
    if (is_last && self.late_child_ != nullptr)
      std::exchange(self.late_child_, nullptr)->finish_fork(++self.fork_count_);
  });
}

void forked_children::finish_fork_in_child() noexcept {
  forks_in_progress_ = 0;
  forking_ = nullptr;
}

forked_children::child* forked_children::add_child() {
  remove_exited();
  children_.reserve(children_.size() + 1);
  return children_.emplace_back(std::make_shared<child>()).get();
}

void forked_children::remove_exited() noexcept {
  std::erase_if(children_, [](auto const& entry) {
    entry->poll();
    return entry->is_known_done();
  });
}

}  // namespace berth::core
