// An allocation that the fast path has not served. find() gives the order in which the pool's parts are asked.

#include "pool/pool.hpp"

#include "platform/cuda/streams.hpp"
#include "platform/os/forked_children.hpp"
#include "platform/os/host_limits.hpp"
#include "pool/registry.hpp"

namespace berth::core {
namespace {

/// A cache that misses takes up to this much at once, to spare itself the next misses.
constexpr std::size_t refill_bytes = 32 * KiB;
/// The share of a kind of memory that frees may take up while their work is awaited.
constexpr std::size_t quarantine_share = 16;
/// A fence on an idle device is back well within this, and growing instead would be slower.
constexpr auto patience_for_fence = std::chrono::milliseconds{1};

/// A default stream does not count: an allocator often has one only because its caller names no stream.
bool is_on_created_stream(stream_order const& order) noexcept {
  return order.id != 0 && !is_default_stream(static_cast<CUstream>(order.handle));
}

}  // namespace

void* pool::allocate_slowly(std::size_t bytes, std::size_t alignment, stream_order const& order) {
  call current = begin_call(bytes, alignment, order, order.id != 0);
  return allocate_outside_capture(current, 0);
}

void* pool::allocate_noted(std::size_t bytes, std::size_t alignment, stream_order const& order,
                           std::uint64_t only_stream) {
  call current = begin_call(bytes, alignment, order, true);
  return allocate_outside_capture(current, only_stream);
}

void* pool::allocate_waiting(std::size_t bytes, std::size_t alignment) {
  call current = begin_call(bytes, alignment, {}, false);
  current.is_waiting = true;
  return allocate_outside_capture(current, 0);
}

void* pool::allocate_outside_capture(call& current, std::uint64_t only_stream) {
  std::optional<block_note> note;
  if (only_stream != 0) {
    note.emplace().only_stream = only_stream;
  } else if (seen_captures::is_any_open() && is_on_created_stream(current.order)) {
    note.emplace().unrelated_graphs = seen_captures::list_open();
  }
  pool_lock lock{mutex_};
  if (!is_direct() && !current.is_waiting) current.cache = &own_cache(lock, current.order.id);
  address const block = serve(lock, current);
  record_or_release(lock, current, block, note ? &*note : nullptr);
  return finish_allocation(lock, current, block);
}

// The graph may be launched on any stream at any time, so its blocks are ones that no other work is using.
void* pool::allocate_captured(std::size_t bytes, std::size_t alignment, capture_point const& now) {
  if (now.graph == nullptr) return allocate_noted(bytes, alignment, {}, block_note::no_stream);
  call current = begin_call(bytes, alignment, {0, now.handle, nullptr}, true);
  capture_ancestry const& ancestry = ancestry_of(now);
  block_note note;
  note.allocating_graph = now.graph;
  note.graphs = {now.graph};
  pool_lock lock{mutex_};
  require_awake();
  auto [block, earlier_graphs] = captures_.find(current.wanted.bytes, current.wanted.alignment, now, ancestry);
  if (block != 0) {
    add_graphs(note.graphs, earlier_graphs);
    record_allocation(lock, current, block, &note);
    captures_.remove({block, current.wanted.bytes});
  } else {
    block = serve(lock, current);
    record_or_release(lock, current, block, &note);
  }
  return finish_allocation(lock, current, block);
}

/// Throws at once, with no wait, for a request that could never be served.
pool::call pool::begin_call(std::size_t bytes, std::size_t alignment, stream_order const& order,
                            bool names_stream) {
  assert(bytes > 0);
  if (alignment == 0 || (alignment & (alignment - 1)) != 0 || alignment > max_bytes) {
    throw std::invalid_argument{"berth: cannot allocate: `alignment` is " + std::to_string(alignment) +
                                ", expected a power of two."};
  }
  if (bytes > max_bytes) {
    observer_.note_failure(bytes, order.id);
    throw memory_exhausted{"berth: cannot allocate more memory than any machine has. Has a count overflowed?",
                           bytes, source_->traits()};
  }
  if (capacity_.load(std::memory_order_acquire) == 0) {
    has_device_work_ = source_->has_device_work();
    std::size_t const capacity = source_->capacity();
    usable_capacity_ =
        is_host_accessible_ && recipe_.is_real ? std::min(capacity, read_control_group().limit) : capacity;
    capacity_ = capacity;
    if (observer_.checks_device()) pool_registry::trim_all_at_exit();
  }
  if (bytes + (alignment > granule ? alignment : 0) > capacity_.load(std::memory_order_relaxed)) {
    pool_lock lock{mutex_};
    throw_exhausted(lock, bytes, order.id);
  }
  if (observer_.is_active()) observer_.prepare();

  std::size_t const size = rounded(bytes);
  request const wanted{size, std::max(alignment, natural_alignment(size)), order.id};
  return {wanted, bytes, order, names_stream};
}

/// What every block of this size is aligned to. Direct I/O needs buffers that start on a page, and programs get
/// away with giving it cudaMallocHost's.
std::size_t pool::natural_alignment(std::size_t bytes) const noexcept {
  return is_host_accessible_ && !is_direct() && bytes % host_page == 0 ? host_page : granule;
}

address pool::serve(pool_lock& lock, call& current) {
  require_awake();
  address const block = find(lock, current);
  return block != 0 ? block : find_in_shortage(lock, current);
}

/// The cheapest thing first. Zero if the limit or the driver refuses.
address pool::find(pool_lock& lock, call const& current) {
  bool const may_use_cache =
      current.cache != nullptr && current.wanted.alignment <= natural_alignment(current.wanted.bytes);
  if (may_use_cache && current.cache->prefers_warm(current.wanted.bytes) && !has_uncacheable_blocks()) {
    if (address const block = take_warm(lock, current)) return block;
  }
  if (may_use_cache && current.wanted.bytes <= largest_small_block) {
    if (address const block = current.cache->pop(classify(current.wanted.bytes))) return block;
    if (!current.cache->reuses_at_once()) {
      if (!pending_.has_finished() && current.order.id != 0) poll(lock, current.order.id);
      if (address const block = take_from_finished(lock, current)) return block;
    }
  }
  if (address const block = take_from_backings(lock, current)) return block;

  collect(lock);
  if (address const block = take_from_backings(lock, current)) return block;

  bool const is_cacheable =
      may_use_cache && current.cache->reuses_at_once() && current.wanted.home() == zone::small;
  if ((is_cacheable && evict_unused(lock, current.order.id)) || poll_loans(lock, unlimited)) {
    if (address const block = take_from_backings(lock, current)) return block;
  }

  if (current.names_stream ? wait_for_backlog(lock, current.order.id) : wait_for_quarantine(lock)) {
    collect(lock);
    if (address const block = take_from_backings(lock, current)) return block;
  }
  return grow(lock, current);
}

/// Finds out at once whether the stream has passed this thread's latest frees, and if so reuses that memory.
address pool::take_warm(pool_lock& lock, call const& current) {
  stream_cache& cache = *current.cache;
  if (cache.held_bytes() != 0) {
    hold(lock, current.order.id, cache.take_held());
    mark(lock, current.order);
  }
  poll(lock, current.order.id);
  pending_frees::block_list finished;
  while (pending_.is_next_finished_from(current.order.id) && !has_uncacheable_blocks()) {
    auto const batch = pending_.take_finished();
    if (succeeds([&] { finished.insert(finished.end(), batch.begin(), batch.end()); })) continue;
    for (extent const& block : batch) backings_.give(block, {});
  }
  // Blocks were cut upwards, so they join again downwards.
  std::sort(finished.begin(), finished.end(), [](extent const& a, extent const& b) { return a.start > b.start; });
  for (extent const& each : finished) {
    bool const may_join =
        each.end() == cache.warm().start && each.bytes % host_page == 0 &&
        (cache.warm().bytes == 0 || backings_.region_at(each.start) == backings_.region_at(each.end()));
    extent const left = cache.offer_warm(each, may_join);
    if (left.start != each.start || left.bytes == 0) backings_.blocks().erase(each.start);
    if (left.bytes == 0) continue;
    bool const is_whole_small_block = left.start == each.start && left.bytes <= largest_small_block;
    if (is_whole_small_block) {
      cache_or_release(lock, cache, left);
    } else {
      backings_.give(left, {});
    }
  }
  if (cache.has_too_much_ready()) evict(lock, current.order.id, cache, false);
  return cache.cut_warm(current.wanted.bytes);
}

/// Moves finished blocks straight into the thread's cache, which is quicker than joining and cutting them again.
address pool::take_from_finished(pool_lock const& lock, call const& current) {
  stream_cache& cache = *current.cache;
  size_class const size = classify(current.wanted.bytes);
  address block = 0;
  while (block == 0 && pending_.has_finished() && cache.ready_room() != 0 && !has_uncacheable_blocks()) {
    bool const changes_stream = !pending_.is_next_finished_from(current.order.id);
    for (extent const& each : pending_.take_finished()) {
      if (each.bytes > largest_small_block) {
        backings_.give(each, {});
        continue;
      }
      if (changes_stream) backings_.blocks().set_stream(each.start, current.order.handle);
      cache_or_release(lock, cache, each);
    }
    block = cache.pop(size);
  }
  if (cache.has_too_much_ready()) evict(lock, current.order.id, cache, false);
  return block;
}

address pool::take_from_backings(pool_lock const& lock, call const& current) {
  request wanted = current.wanted;
  std::size_t const size = wanted.bytes;
  address block = 0;
  if (current.cache != nullptr && 2 * size <= refill_bytes && current.cache->ready_room() >= refill_bytes) {
    backings_.blocks().make_room(refill_bytes / size);
    wanted.bytes = refill_bytes / size * size;
    block = backings_.take(wanted);
    if (block == 0) wanted.bytes = size;
  }
  if (block == 0) block = backings_.take(wanted);
  if (block == 0) return 0;
  if (current.cache != nullptr) {
    for (address spare = block + wanted.bytes - size; spare != block; spare -= size) {
      backings_.blocks().set({spare, size}, current.order.handle);
      cache_or_release(lock, *current.cache, {spare, size});
    }
    current.cache->note_allocation(size);
  }
  if (!is_host_accessible_) pending_.note_reuse(wanted.stream, wanted.bytes);
  return block;
}

/// Says whether it waited. It does so only where the host has run so far ahead of the GPU that growing on would end
/// in taking all the memory.
bool pool::wait_for_backlog(pool_lock& lock, std::uint64_t stream) {
  // Frees after record_use, or away from home, need a fence. Calls that name no stream wait for one much sooner.
  if (pending_.unfinished_bytes(0) >= 2 * usable_capacity_ / quarantine_share) {
    wait_for_device(lock, device_fence::caller::waiting_thread);
    return true;
  }
  if (stream == 0 || pending_.unfinished_bytes(stream) < usable_capacity_ / quarantine_share) return false;
  auto const marks = pending_.unfinished_marks(stream);
  if (marks.empty()) return false;
  ++waits_;
  unlocked const meanwhile{lock};
  marks.front().front()->wait();
  return true;
}

/// Says whether it waited for frees that named no stream. Mostly the pool grows instead, while the background
/// thread fences.
bool pool::wait_for_quarantine(pool_lock& lock) {
  std::size_t const quarantined = pending_.unfinished_bytes(0);
  if (quarantined == 0) return false;
  if (quarantined >= usable_capacity_ / quarantine_share) {
    wait_for_device(lock, device_fence::caller::waiting_thread);
    return true;
  }
  if (!background_.fence || quarantined / 2 < fence_batch_bytes()) return false;
  auto const deadline = background_.fence_due + patience_for_fence;
  if (auto const now = clock::now(); now >= deadline || deadline - now > 2 * patience_for_fence) return false;
  if (!source_->outlook().was_quick) return false;
  ++waits_;
  for (std::uint64_t const before = pending_.fenced_epoch();
       pending_.fenced_epoch() == before && clock::now() < deadline;) {
    unlocked const meanwhile{lock};
    std::this_thread::yield();
  }
  return true;
}

address pool::grow(pool_lock& lock, call const& current) {
  context const owner = attach(lock);
  if (!current.names_stream && !is_direct() && has_device_work_) {
    // Frees will need fences. They are best stocked now, before the program has made the device busy.
    unlocked const meanwhile{lock};
    source_->prepare_to_wait();
  }
  address block = backings_.grow(lock, current.wanted, owner, current.names_stream, usage_.used_bytes());
  if (block == 0 && !is_direct()) {
    // Idle pages of another size may be what is in the way.
    backings_.release_quietly(lock, 0);
    block = backings_.grow(lock, current.wanted, owner, current.names_stream, usage_.used_bytes());
  }
  if (block != 0 && current.cache != nullptr) current.cache->note_allocation(current.wanted.bytes);
  // Slabs that were of no use to this request are a trail that rising sizes leave behind.
  background_.release_trail =
      backings_.idle_slab_bytes() > std::max({64 * MiB, backings_.taken_bytes(), kept_bytes_});
  return block;
}

/// Counts a block as live, and moves `note` to it unless that is null. If it throws, nothing is recorded.
void pool::record_allocation(pool_lock const& lock, call const& current, address block, block_note* note) {
  try {
    backings_.blocks().make_room(1);
    if (is_shareable()) lendable_[block] = current.asked_bytes;
    if (current.is_waiting) waiting_sizes_[block] = current.asked_bytes;
    std::uint64_t const fork_count =
        is_shared_with_children(current.wanted.bytes) ? forked_children::get_fork_count() : 0;
    if (note != nullptr) note_on(lock, block) = std::move(*note);
    if (fork_count != 0) note_on(lock, block).fork_count = fork_count;
  } catch (...) {
    lendable_.erase(block);
    waiting_sizes_.erase(block);
    throw;
  }
  if (current.cache == nullptr) report_own_changes(lock);
  usage_.count_allocation(current.asked_bytes, current.wanted.bytes);
  backings_.blocks().set({block, current.wanted.bytes}, current.order.handle);
}

/// The same, but a block that cannot be recorded returns to the heap.
void pool::record_or_release(pool_lock const& lock, call const& current, address block, block_note* note) try {
  record_allocation(lock, current, block, note);
} catch (...) {
  release_after_fence(lock, {block, current.wanted.bytes});
  throw;
}

/// Releases the lock, and prepares a recorded block for its owner.
void* pool::finish_allocation(pool_lock& lock, call const& current, address block) noexcept {
  context const owner = home_;
  schedule_background_work(lock);
  lock.unlock();

  if (!this_thread::has_allocated() || current.cache == nullptr) {
    this_thread::note_allocation();
    if (owner.handle != nullptr || is_direct())
      succeeds([this] {
        if (source_->uses_cuda()) give_thread_a_context();
      });
  }
  if (current.asked_bytes > fast_bytes_ && current.wanted.bytes >= source_->refresh_from()) {
    succeeds([&] { source_->refresh({block, current.wanted.bytes}, owner); });
  }
  if (observer_.is_active()) observer_.note_allocation({block, current.asked_bytes}, current.order.id);
  return to_pointer(block);
}

}  // namespace berth::core
