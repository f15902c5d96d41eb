// Giving the GPU's memory back for a while, with the blocks' addresses kept.

#include "pool/pool.hpp"

#include "platform/cuda/event.hpp"
#include "platform/cuda/pointers.hpp"
#include "platform/cuda/streams.hpp"
#include "platform/nccl.hpp"

namespace berth::core {
namespace {

/// Copies on a stream of berth's own. It waits for them at the latest when it is destroyed.
class copier {
 public:
  explicit copier(context const& owner) : owner_(owner), stream_(working_stream(owner)) {}
  copier(copier const&) = delete;
  copier& operator=(copier const&) = delete;
  ~copier() {
    succeeds([this] { finish(); });
  }

  void queue(void* to, void const* from, std::size_t bytes) const {
    context_scope const scope{owner_};
    queue_copy(to, from, bytes, stream_);
  }

  std::unique_ptr<event> mark() const {
    context_scope const scope{owner_};
    auto reached = std::make_unique<event>(owner_);
    reached->record(stream_);
    return reached;
  }

  void finish() const { mark()->wait(); }

 private:
  context owner_;
  CUstream stream_;
};

std::shared_ptr<void> host_block(pool& store, std::size_t bytes) {
  store.notice_reset();
  return {store.allocate(bytes, granule, {}),
          [&store, bytes](void* block) { store.deallocate_idle(block, bytes); }};
}

}  // namespace

void pool::require_awake() const {
  if (!is_suspended()) return;
  throw std::invalid_argument{"berth: cannot allocate from a pool that is suspended. Call resume() first."};
}

void pool::suspend(pool* store) {
  if (is_host_accessible_) throw std::invalid_argument{"berth: only a device pool can be suspended."};
  std::lock_guard const turn{sleep_mutex_};
  notice_reset();
  bool const may_be_registered = nccl_may_hold_registrations();
  pool_lock lock{mutex_};
  if (is_suspended()) return;
  caches_.set_alert(lock, alert::suspended, true);
  mapped_pages* pages = nullptr;
  std::vector<extent> serving;
  std::vector<std::shared_ptr<void>> copies;
  std::exception_ptr const failure = failure_of([&] {
    require_nothing_lent(lock);
    pages = home_.handle != nullptr ? backings_.pages(lock) : nullptr;
    if (pages != nullptr) pages->refuse_blocks();
    settle_transfers(lock);
    drain_all(lock);
    if (capacity_ != 0) wait_for_device(lock, device_fence::caller::waiting_thread);
    collect(lock);
    kept_bytes_ = 0;
    backings_.release(lock, 0);
    settle_transfers(lock);
    if (pages == nullptr) return;
    if (may_be_registered && pages->taken_bytes() != 0) {
      throw std::invalid_argument{
          "berth: cannot suspend a pool that has blocks while NCCL is in use: NCCL registers the buffers of "
          "captured graphs, and would go on using their old pages. Set NCCL_GRAPH_REGISTER=0 before the program "
          "starts."};
    }
    serving = pages->fall_asleep(lock);
    unlocked const meanwhile{lock};
    for (std::size_t i = 0; store != nullptr && i < serving.size(); ++i)
      copies.push_back(host_block(*store, serving[i].bytes));
  });
  if (failure) {
    wake(lock);
    lock.unlock();
    std::rethrow_exception(failure);
  }
  context const owner = home_;
  lock.unlock();
  if (serving.empty()) return;
  if (auto const late_failure = failure_of([&] { put_away(*pages, serving, copies, owner); })) {
    succeeds([this] { bring_back(); });
    std::rethrow_exception(late_failure);
  }
}

/// Each page leaves as soon as it has been copied, if there are copies, while the later ones are on their way.
void pool::put_away(mapped_pages& pages, std::vector<extent> const& serving,
                    std::vector<std::shared_ptr<void>> const& copies, context const& owner) {
  copier const saving{owner};
  std::vector<std::unique_ptr<event>> copied;
  for (std::size_t i = 0; i < copies.size(); ++i) {
    saving.queue(copies[i].get(), to_pointer(serving[i].start), serving[i].bytes);
    copied.push_back(saving.mark());
  }
  for (std::size_t i = 0; i < serving.size(); ++i) {
    if (!copies.empty()) {
      copied[i]->wait();
      saved_pages_[serving[i].start] = copies[i];
    }
    pool_lock changing{mutex_};
    pages.put_away(changing, serving[i]);
  }
}

void pool::resume() {
  std::lock_guard const turn{sleep_mutex_};
  if (is_suspended()) bring_back();
}

void pool::bring_back() {
  notice_reset();
  pool_lock lock{mutex_};
  if (mapped_pages* const pages = backings_.pages_if_made()) {
    context const owner = attach(lock);
    // What was freed meanwhile had no work, and need not come back.
    drain_all(lock);
    pending_.finish_fence(pending_.begin_fence());
    collect(lock);
    auto serving = pages->refill(lock, owner);
    if (!serving) {
      trim_other_pools(lock);
      serving = pages->refill(lock, owner);
    }
    if (!serving) throw_exhausted(lock, pages->taken_bytes(), 0);

    unlocked const meanwhile{lock};
    copier const restoring{owner};
    for (extent const& each : *serving) {
      {
        pool_lock changing{mutex_};
        if (!pages->bring_back(changing, each)) throw_exhausted(changing, each.bytes, 0);
      }
      auto const saved = saved_pages_.find(each.start);
      if (saved != saved_pages_.end()) restoring.queue(to_pointer(each.start), saved->second.get(), each.bytes);
    }
    restoring.finish();
    saved_pages_.clear();
  }
  wake(lock);
}

void pool::wake(pool_lock const& lock) noexcept {
  if (mapped_pages* const pages = backings_.pages_if_made()) pages->wake();
  caches_.set_alert(lock, alert::suspended, false);
}

}  // namespace berth::core
