#include "pool/this_thread.hpp"

#include "pool/pool.hpp"

namespace berth::core {

void this_thread::forget(pool const& owner, std::uint64_t stream) noexcept {
  if (recent(owner, stream) != nullptr) current_->entry_for(owner, stream) = {};
}

thread_cache* this_thread::find(pool const& owner) noexcept {
  if (current_ == nullptr) return nullptr;
  auto const found = current_->pools_.find(&owner);
  return found != current_->pools_.end() ? &found->second.cache : nullptr;
}

thread_cache& this_thread::open(std::shared_ptr<pool> owner) {
  static thread_exit_hook const hook{end};
  if (current_ == nullptr) hook.arm(current_ = new this_thread);
  if (current_->pools_.size() >= current_->sweep_at_) current_->leave_closed_pools();
  membership& made = current_->pools_[owner.get()];
  made.owner = std::move(owner);
  return made.cache;
}

void this_thread::leave_closed_pools() noexcept {
  recent_ = {};
  for (auto each = pools_.begin(); each != pools_.end();) {
    bool const is_closed = each->second.owner->is_closed();
    if (is_closed) each->second.owner->take_back(each->second.cache);
    each = is_closed ? pools_.erase(each) : std::next(each);
  }
  sweep_at_ = 2 * pools_.size() + 8;
}

void this_thread::end(void* /*state*/) noexcept {
  std::unique_ptr<this_thread> const ending{std::exchange(current_, nullptr)};
  for (auto& [key, each] : ending->pools_) each.owner->take_back(each.cache);
}

}  // namespace berth::core
