#include "platform/cuda/placement_table.hpp"

#include "platform/errors.hpp"
#include "platform/os/process.hpp"

#include <mutex>
#include <utility>

namespace berth::core {

void placement_table::add(extent range, placement where) noexcept {
  succeeds([&] {
    auto& table = per_process<placement_table>();
    std::lock_guard const lock{table.mutex_};
    // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): the lambda's caller catches it.
    if (table.unused_ == nullptr) newest_ = table.unused_ = new entry{.older = newest_};
    // After a reset the driver reuses addresses, and the newer range replaces the older.
    auto const [slot, is_new] = table.used_.try_emplace(range.start, table.unused_);
    if (is_new) table.unused_ = table.unused_->next_unused;
    slot->second->start = range.start;
    slot->second->where = where;
    slot->second->bytes = range.bytes;
  });
}

void placement_table::remove(address start) noexcept {
  succeeds([&] {
    auto& table = per_process<placement_table>();
    std::lock_guard const lock{table.mutex_};
    auto const node = table.used_.extract(start);
    if (node.empty()) return;
    node.mapped()->bytes = 0;
    node.mapped()->next_unused = std::exchange(table.unused_, node.mapped());
  });
}

placement placement_table::find(address pointer) noexcept {
  for (entry const* range = newest_; range != nullptr; range = range->older) {
    if (pointer - range->start < range->bytes) return range->where;
  }
  return placement::elsewhere;
}

}  // namespace berth::core
