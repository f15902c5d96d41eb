#include "pool/ledger.hpp"

#include "platform/errors.hpp"
#include "platform/os/settings.hpp"
#include "pool/settings.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

namespace berth::core {
namespace {

BERTH_QUICK_THREAD_LOCAL char const* current_label = nullptr;

}  // namespace

void ledger::prepare() {
  std::lock_guard const lock{mutex_};
  char const* path = settings::current().traces && !trace_ ? environment("BERTH_TRACE") : nullptr;
  if (path != nullptr) trace_.emplace(path);
}

void ledger::add(call const& made) noexcept {
  std::optional<call_stack> taken;
  if (!settings::current().snapshot_path.empty()) succeeds([&] { taken = call_stack::here(); });
  std::lock_guard const lock{mutex_};
  bool const is_added = succeeds([&] {
    call_stack const* const stack = taken ? &*stacks_.insert(std::move(*taken)).first : nullptr;
    blocks_.emplace(made.block.start, entry{++last_id_, made.block.bytes, made.pool, stack});
    if (trace_) trace_->record("allocate", last_id_, made.block.bytes, made.kind, made.stream, current_label);
  });
  is_complete_ = is_complete_ && is_added;
}

void ledger::add_failure(call const& made) noexcept {
  std::lock_guard const lock{mutex_};
  succeeds([&] {
    if (trace_) trace_->record("allocate failure", 0, made.block.bytes, made.kind, made.stream, current_label);
  });
}

call_stack const* ledger::stack_of(void const* pool, address block) {
  std::lock_guard const lock{mutex_};
  for (auto [each, last] = blocks_.equal_range(block); each != last; ++each) {
    if (each->second.pool == pool) return each->second.stack;
  }
  return nullptr;
}

void ledger::remove(call const& made) noexcept {
  std::lock_guard const lock{mutex_};
  auto const [first, last] = blocks_.equal_range(made.block.start);
  // A buffer's old address is reported after its move, when another block of the pool may already have it.
  auto const is_in_pool = [&made](auto const& block) { return block.second.pool == made.pool; };
  auto own = std::find_if(
      first, last, [&](auto const& block) { return is_in_pool(block) && block.second.bytes == made.block.bytes; });
  if (own == last) own = std::find_if(first, last, is_in_pool);
  succeeds([&] {
    if (own == last || own->second.bytes != made.block.bytes) {
      entry const* live = own != last ? &own->second : first != last ? &first->second : nullptr;
      if (settings::current().checks_frees && is_complete_) report(made, live);
    }
    if (own == last) return;
    entry const leaving = own->second;
    blocks_.erase(own);
    recently_freed_[frees_++ % recently_freed_.size()] = made.block.start;
    if (trace_) trace_->record("free", leaving.id, leaving.bytes, made.kind, made.stream, current_label);
  });
}

char const* ledger::exchange_label(char const* label) noexcept { return std::exchange(current_label, label); }

void ledger::report(call const& made, entry const* live) const noexcept {
  std::fprintf(stderr, "berth: cannot free %zu bytes of %s memory at %p: ", made.block.bytes, made.kind,
               to_pointer(made.block.start));
  if (live != nullptr && live->pool == made.pool) {
    std::fprintf(stderr, "wrong size: it was allocated as %zu bytes.\n", live->bytes);
  } else if (live != nullptr) {
    std::fputs("foreign pointer: it belongs to another pool or allocator.\n", stderr);
  } else if (std::count(recently_freed_.begin(), recently_freed_.end(), made.block.start) != 0) {
    std::fputs("double free: it has been freed already.\n", stderr);
  } else {
    std::fputs("foreign pointer: this allocator did not allocate it, or it was freed long ago.\n", stderr);
  }
  std::abort();
}

}  // namespace berth::core
