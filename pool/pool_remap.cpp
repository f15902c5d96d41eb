// Changing the size of a live block by mapping.

#include "pool/pool.hpp"

#include "platform/cuda/pointers.hpp"

namespace berth::core {
namespace {

/// A smaller block is quicker to copy than to map anew.
constexpr std::size_t least_worth_moving = 32 * MiB;
/// A block that moves gets this many times its size in addresses, so that it seldom moves again.
constexpr std::size_t headroom_factor = 16;

}  // namespace

void* pool::remap(extent asked, std::size_t bytes, std::size_t address_bytes, stream_order const& order) {
  call const current = begin_call(bytes, granule, order, true);
  extent const old{asked.start, asked.start != 0 ? rounded(asked.bytes) : 0};
  bool const is_large =
      current.wanted.bytes > largest_small_block && (old.bytes == 0 || old.bytes > largest_small_block);
  if (!is_large || is_host_accessible_ || is_shareable() || is_direct()) return nullptr;

  bool const sees_capture = seen_captures::is_any_open();
  pool_lock lock{mutex_};
  require_awake();
  attach(lock);
  // Once the pool maps no more pages, a block may still grow into its headroom, which no library has seen.
  bool const may_map = backings_.pages(lock) != nullptr;
  mapped_pages* const pages = backings_.pages_if_made();
  if (pages == nullptr) return nullptr;
  if (!may_map && std::max(current.wanted.bytes, address_bytes) > old.bytes + pages->headroom_after(old.end())) {
    return nullptr;
  }
  if (old.bytes != 0) {
    region const* home = pages->region_at(old.start);
    if (home == nullptr || home->is_dead) return nullptr;
  }
  // Addresses may be given up only where all that still uses them is on the stream.
  bool const may_give_up = order.id != 0 && !sees_capture && !notes_.has(old.start);

  address start = old.start;
  extent tail;
  if (current.wanted.bytes < old.bytes) {
    tail = {old.start + current.wanted.bytes, old.bytes - current.wanted.bytes};
    if (!may_give_up || tail.bytes <= largest_small_block) return nullptr;
  } else {
    start = grow_block(lock, *pages, old, current, std::min<std::size_t>(address_bytes, capacity_),
                       may_give_up && may_map);
    if (start == 0) return nullptr;
    succeeds([&] {
      stream_cache& cache = own_cache(lock, order.id);
      cache.note_free(old.bytes);
      cache.note_allocation(current.wanted.bytes);
    });
  }

  // The records change before the lock is next released, so that validate() and snapshots never see half of it. A
  // block that existed reuses its index entry, so only a new one can fail here.
  report_own_changes(lock);
  backings_.blocks().erase(old.start);
  if (old.bytes != 0) usage_.count_free(asked.bytes, old.bytes);
  record_or_release(lock, current, start, nullptr);
  if (tail.bytes != 0) place(lock, tail, order);
  if (observer_.is_active() && old.bytes != 0) {
    unlocked const telling{lock};
    observer_.note_free(asked, order.id);
  }
  return finish_allocation(lock, current, start);
}

/// Zero if the block can neither stay nor move.
address pool::grow_block(pool_lock& lock, mapped_pages& pages, extent old, call const& current,
                         std::size_t address_bytes, bool may_move) {
  std::size_t const bytes = current.wanted.bytes;
  std::size_t const room = old.bytes + pages.headroom_after(old.end());
  may_move = may_move && (address_bytes != 0 || bytes >= least_worth_moving);
  request more = current.wanted;
  more.bytes = bytes - old.bytes;
  mapped_pages::mover const stream{[&](address to, extent from) {
                                     queue_copy(to_pointer(to), to_pointer(from.start), from.bytes,
                                                static_cast<CUstream>(current.order.handle));
                                   },
                                   [&] { return pending_.note_free(current.order.id, 0); }};

  for (int attempt = 0;; ++attempt) {
    if (attempt != 0) make_room(lock, current, attempt);
    require_awake();
    collect(lock);
    using growth = mapped_pages::growth;
    growth result = growth::blocked;
    if (old.bytes != 0 && address_bytes <= room) {
      result = bytes == old.bytes ? growth::done : pages.extend(lock, old, more, home_);
    }
    if (result == growth::done) return old.start;
    if (result == growth::short_of_memory && (bytes <= room || attempt == 0)) continue;
    if (!may_move) return 0;
    std::size_t const min_addresses = std::max(bytes, address_bytes);
    // A quarter more keeps the number of moves logarithmic where address space is short.
    std::size_t const max_addresses = std::max(bytes + bytes / 4, mapped_pages::get_max_speculative_bytes());
    std::size_t const addresses =
        std::max(min_addresses, std::min({headroom_factor * bytes, capacity_.load(), max_addresses}));
    if (address const start = pages.move(lock, old, current.wanted, min_addresses, addresses, home_, stream))
      return start;
  }
}

/// After a growth has found memory short. Each step is dearer than the one before, and the last throws.
void pool::make_room(pool_lock& lock, call const& current, int step) {
  if (step > 2 && !user_wants_retry(lock, current.asked_bytes))
    throw_exhausted(lock, current.asked_bytes, current.order.id);
  release_idle(lock);
  if (step == 2) trim_other_pools(lock);
}

}  // namespace berth::core
