#include "pool/pool_lock.hpp"

#include "platform/os/process.hpp"

#include <utility>

namespace berth::core {

driver_transfers::scope::scope(driver_transfers& all) noexcept : all_(all) {
  std::lock_guard const lock{all_.mutex_};
  number_ = all_.next_++;
  older_ = std::exchange(all_.newest_, this);
}

driver_transfers::scope::~scope() {
  std::lock_guard const lock{all_.mutex_};
  scope** link = &all_.newest_;
  while (*link != this) link = &(*link)->older_;
  *link = older_;
  all_.ended_.notify_all();
}

bool driver_transfers::settle() {
  auto& all = per_process<driver_transfers>();
  std::unique_lock lock{all.mutex_};
  if (all.newest_ == nullptr) return false;
  all.ended_.wait(lock, [&all, first_later_number = all.next_] {
    scope const* open = all.newest_;
    while (open != nullptr && open->number_ >= first_later_number) open = open->older_;
    return open == nullptr;
  });
  return true;
}

}  // namespace berth::core
