#pragma once

#include "platform/cuda/captures.hpp"
#include "pool/backings.hpp"
#include "pool/block_notes.hpp"
#include "pool/capture_table.hpp"
#include "pool/loan_table.hpp"
#include "pool/observer.hpp"
#include "pool/pool_statistics.hpp"
#include "pool/this_thread.hpp"

#include <functional>

namespace berth::core {

/// How a pool is made. A forked child makes its own from the same one.
struct pool_recipe {
  std::function<std::unique_ptr<memory_source>()> make_source;
  backings::style style = backings::style::pages_or_slabs;
  std::size_t limit = unlimited;
  std::size_t max_idle = unlimited;
  bool serial_graphs = false;
  bool pageable_fallback = false;
  /// What an out-of-memory message tells the user to raise.
  char const* limit_setting = "pool_options::limit";
  /// If not, it heeds neither the environment nor a memory checker: it has no memory to check.
  bool is_real = true;
  /// For a forked child's pool, which is given its parent's blocks to free.
  bool ignores_strangers = false;
};

/// One pool, for any kind of memory. It owns the lock and the order in which its parts are asked. Thread-safe.
///
/// An allocation throws memory_exhausted or runtime_failure. A free never throws.
class pool : public std::enable_shared_from_this<pool> {
 public:
  explicit pool(pool_recipe recipe);

  pool_recipe const& recipe() const noexcept { return recipe_; }
  memory_source& source() const noexcept { return *source_; }

  // Allocating, in pool_allocate.cpp. Each requires bytes > 0, and check_context() beforehand.

  /// A block that `order`'s later work may use or, for no stream, that nothing is using.
  void* allocate(std::size_t bytes, std::size_t alignment, stream_order const& order) {
    bool const fits_cache =
        bytes - 1 < fast_bytes_ && alignment - 1 < granule && (alignment & (alignment - 1)) == 0;
    auto const* own = fits_cache ? this_thread::recent(*this, order.id) : nullptr;
    if (own != nullptr && !seen_captures::may_be_open()) {
      thread_cache::busy_scope const busy{*own->thread};
      size_class const size = classify(bytes);
      bool const is_open = (caches_.alerts() & (alert::paused | alert::locked | alert::suspended)) == 0 &&
                           !own->cache->prefers_warm(size.bytes);
      if (address const block = is_open ? own->cache->pop(size) : 0) {
        own->thread->changes().count_allocation(bytes, size.bytes);
        return to_pointer(block);
      }
    }
    return allocate_slowly(bytes, alignment, order);
  }

  /// The same, for a stream that the free may not be able to name again. Only a free on `only_stream` is ordered.
  void* allocate_noted(std::size_t bytes, std::size_t alignment, stream_order const& order,
                       std::uint64_t only_stream);

  /// A block for the work that comes next in a capture.
  void* allocate_captured(std::size_t bytes, std::size_t alignment, capture_point const& now);

  /// A block for deallocate_waiting().
  void* allocate_waiting(std::size_t bytes, std::size_t alignment);

  // Freeing, in pool_free.cpp. Each requires a block that is not null.

  /// In the order of a stream or, for none, after all work so far. That makes no CUDA call, unless this thread has
  /// seen a capture.
  void deallocate(void* block, std::size_t bytes, stream_order const& order) noexcept {
    auto const* own = bytes - 1 < largest_small_block ? this_thread::recent(*this, order.id) : nullptr;
    if (own != nullptr && !seen_captures::may_be_open()) {
      thread_cache::busy_scope const busy{*own->thread};
      size_class const size = classify(bytes);
      unsigned const alerts = caches_.alerts();
      bool const is_open = alerts == 0 || (alerts == alert::noted && !notes_.may_have(to_address(block)));
      if (is_open && own->cache->try_push(to_address(block), size)) {
        return own->thread->changes().count_free(bytes, size.bytes);
      }
    }
    deallocate_slowly({to_address(block), bytes}, order, true);
  }

  /// In the order of the stream only if allocate_noted() named it.
  void deallocate_if_noted(void* block, std::size_t bytes, stream_order const& order) noexcept {
    deallocate_slowly({to_address(block), bytes}, order, false);
  }

  void deallocate_captured(void* block, std::size_t bytes, capture_point const& now) noexcept;

  /// For a free on a capturing stream, when observe_capture() has failed.
  void deallocate_after_all_graphs(void* block, std::size_t bytes) noexcept;

  /// For a block that no work uses.
  void deallocate_idle(void* block, std::size_t bytes) noexcept;

  /// Waits for the device, as CUDA's own frees do. Like them it needs no size, but a debug build checks one if it
  /// is given. False, with nothing done, if allocate_waiting() did not give the block.
  bool deallocate_waiting(void* block, std::optional<std::size_t> bytes) noexcept;

  /// For a thread that is ending, or that has no more use for the pool.
  void take_back(thread_cache& cache) noexcept;

  /// In pool_remap.cpp. Gives a live block another size by mapping, and says where it now is; with no block, makes
  /// one. It can then grow in place to `address_bytes`. Null, with nothing changed, if mapping cannot do it. With
  /// no stream in `order`, a block can only grow in place.
  void* remap(extent asked, std::size_t bytes, std::size_t address_bytes, stream_order const& order);

  // A live block's other users, in pool_loans.cpp.

  /// Says that it is used outside the order of its own stream, and by `graph` unless that is null.
  void record_use(void* block, std::shared_ptr<graph_life> graph);

  /// Says that a stream uses it which can still be marked at its free. That spares a fence.
  void record_lasting_use(void* block, stream_order const& user);

  /// Whether a live block was allocated during the capture of `graph`.
  bool was_allocated_in(void* block, graph_life const* graph);

  /// The pages of a shareable pool, or null for no bytes. Throws std::invalid_argument unless they can be lent.
  std::shared_ptr<page_directory> directory_for(extent part);

  /// Keeps the block that holds these bytes from reuse until `loan` is done. Polling that must reach no driver.
  void lend(extent part, std::shared_ptr<completion> loan);

  // Sleeping, in pool_suspend.cpp. Each does nothing in a pool that is already so.

  /// The contents go to `store`, which must outlive this pool, or are discarded if that is null.
  void suspend(pool* store);
  void resume();

  // Giving memory back, in pool_reclaim.cpp.

  void trim();
  void reserve(std::size_t bytes);
  void set_limit(std::size_t bytes);
  void set_max_idle(std::size_t bytes);

  /// Must come before a block is handed out, unless a live stream shows that home_id() has not been reset.
  void notice_reset() {
    context const known = home();
    if (CUresult const status = known.status(); status != CUDA_SUCCESS) leave_context(known, status);
  }
  /// As notice_reset(), and throws std::invalid_argument if the pool cannot wait for the current context's work.
  void check_context() {
    if (unsigned long long const id = home_id(); id != 0 && id == get_current_context_id()) return;
    notice_reset();
    if (source_->uses_cuda()) require_supported_context(get_current_context());
  }
  unsigned long long home_id() const noexcept { return home_id_.load(std::memory_order_acquire); }

  /// Whether a live block was allocated before a reset, which has then destroyed its stream.
  bool predates_reset(void* block) const;

  // Where the bytes are, in pool_survey.cpp.

  /// Each list is in the order of addresses.
  struct survey {
    std::vector<block_index::entry> live;
    std::vector<extent> pending, free;
  };
  survey take_survey();
  call_stack const* stack_of(address block) const { return observer_.stack_of(block); }

  /// Throws std::logic_error unless each reserved byte is in exactly one place.
  void validate();

  // The rest, in pool.cpp and pool_background.cpp.

  statistics read_statistics();
  void reset_peaks();
  std::size_t limit() const;
  std::size_t max_idle() const;
  bool owns(address at) const;
  bool has_block_at(address start);

  /// The device of the driver allocation that holds an address, or a negative number if that is not known.
  int device_of(address at) const;

  /// `callback(bytes)` runs, with no lock held, before an allocation fails, and says whether to try again.
  void on_out_of_memory(std::function<bool(std::size_t)> callback);

  /// For a pool that nothing names any more: gives back its memory. Makes no CUDA call itself.
  void close() noexcept;
  bool is_closed() const noexcept { return is_closed_.load(std::memory_order_acquire); }

  /// A forked child must not touch its parent's pools: it shares their pages, and their locks may be held.
  bool is_inherited() const noexcept { return generation_ != process::generation(); }

 private:
  /// One allocation on its way through the pool.
  struct call {
    request wanted;
    std::size_t asked_bytes;
    stream_order order;
    /// It must not wait or hold up other threads, except in place of failing.
    bool names_stream;
    stream_cache* cache = nullptr;
    bool is_waiting = false;  ///< For deallocate_waiting().
  };

  /// What a free has learnt about its block.
  struct freed_block {
    extent block;  ///< After rounding.
    block_note note;
    loan_table::entry_list record;  ///< One blank entry if the note has a graph, another stream or another process.
  };

  // pool_allocate.cpp
  void* allocate_slowly(std::size_t bytes, std::size_t alignment, stream_order const& order);
  call begin_call(std::size_t bytes, std::size_t alignment, stream_order const& order, bool names_stream);
  std::size_t natural_alignment(std::size_t bytes) const noexcept;
  address serve(pool_lock& lock, call& current);
  address find(pool_lock& lock, call const& current);
  address take_warm(pool_lock& lock, call const& current);
  address take_from_finished(pool_lock const& lock, call const& current);
  address take_from_backings(pool_lock const& lock, call const& current);
  bool wait_for_backlog(pool_lock& lock, std::uint64_t stream);
  bool wait_for_quarantine(pool_lock& lock);
  address grow(pool_lock& lock, call const& current);
  void* allocate_outside_capture(call& current, std::uint64_t only_stream);
  void record_allocation(pool_lock const& lock, call const& current, address block, block_note* note);
  void record_or_release(pool_lock const& lock, call const& current, address block, block_note* note);
  void* finish_allocation(pool_lock& lock, call const& current, address block) noexcept;

  // pool_shortage.cpp
  address find_in_shortage(pool_lock& lock, call& current);
  address try_harder(pool_lock& lock, call const& current, bool trims_others);
  void release_idle(pool_lock& lock);
  void trim_other_pools(pool_lock& lock);
  bool user_wants_retry(pool_lock& lock, std::size_t bytes);
  [[noreturn]] void throw_exhausted(pool_lock& lock, std::size_t bytes, std::uint64_t stream);

  // pool_free.cpp
  void deallocate_slowly(extent asked, stream_order order, bool trusts_order) noexcept;
  std::optional<freed_block> begin_free(pool_lock& lock, extent asked, stream_order const& order,
                                        std::shared_ptr<graph_life> const& capturing_graph = nullptr,
                                        bool knows_graphs = true) noexcept;
  std::optional<freed_block> find_users(pool_lock const& lock, extent block, graph_list const& open_graphs,
                                        std::shared_ptr<graph_life> const& capturing_graph) noexcept;
  void postpone_free(pool_lock const& lock, extent block) noexcept;
  void finish_postponed_frees(pool_lock& lock);
  void place(pool_lock& lock, extent block, stream_order const& order) noexcept;
  bool offer_to_graphs(pool_lock const& lock, freed_block const& freed, capture_point const& freed_at) noexcept;
  void hold_for_graphs(pool_lock const& lock, loan_table::entry_list record) noexcept;
  void hold(pool_lock const& lock, std::uint64_t stream, pending_frees::block_list blocks) noexcept;
  void quarantine(pool_lock const& lock, extent block) noexcept;
  void release_after_fence(pool_lock const& lock, extent range) noexcept;
  void mark(pool_lock& lock, stream_order const& order) noexcept;

  // pool_loans.cpp
  block_note& note_on(pool_lock const& lock, address block);
  address block_around(pool_lock const& lock, extent part) const;
  bool offer_to_family(pool_lock const& lock, freed_block const& freed, stream_order const& order) noexcept;
  bool keep_for_others(pool_lock& lock, freed_block& freed, stream_order order) noexcept;
  bool poll_loans(pool_lock& lock, std::size_t most);
  void wait_for_loans(pool_lock& lock);
  bool wait_for_a_loan(pool_lock& lock);
  void require_nothing_lent(pool_lock& lock);

  // pool_remap.cpp
  address grow_block(pool_lock& lock, mapped_pages& pages, extent old, call const& current,
                     std::size_t address_bytes, bool may_move);
  void make_room(pool_lock& lock, call const& current, int step);

  // pool_suspend.cpp
  void put_away(mapped_pages& pages, std::vector<extent> const& serving,
                std::vector<std::shared_ptr<void>> const& copies, context const& owner);
  void bring_back();
  bool is_suspended() const noexcept { return (caches_.alerts() & alert::suspended) != 0; }
  void require_awake() const;
  void wake(pool_lock const& lock) noexcept;

  // pool_caches.cpp
  stream_cache& own_cache(pool_lock const& lock, std::uint64_t stream);
  void report_own_changes(pool_lock const& lock) noexcept;
  void cache_or_release(pool_lock const& lock, stream_cache& cache, extent block) noexcept;
  void evict(pool_lock const& lock, std::uint64_t stream, stream_cache& cache, bool everything) noexcept;
  bool evict_unused(pool_lock const& lock, std::uint64_t stream);
  void drain(pool_lock const& lock, std::uint64_t stream, stream_cache& cache) noexcept;
  void drain_all(pool_lock const& lock);
  void drain_idle(pool_lock const& lock);

  // pool_reclaim.cpp
  void poll(pool_lock& lock, std::uint64_t stream);
  void collect(pool_lock& lock);
  void wait_for_device(pool_lock& lock, device_fence::caller who);
  void reclaim_everything(pool_lock& lock, device_fence::caller who);
  void shed_idle(pool_lock& lock, std::size_t bound, device_fence::caller who);
  void leave_context(context const& known, CUresult status);

  // pool_background.cpp
  std::size_t fence_batch_bytes() const noexcept;
  void schedule_background_work(pool_lock& lock) noexcept;
  void fence_in_background();
  void tidy_in_background();
  void release_trail(pool_lock& lock);
  clock::duration release_until_stalled(pool_lock& lock, std::size_t keep);
  void dispose();

  // pool_survey.cpp
  std::vector<extent> freed_blocks(pool_lock const& lock);

  // pool.cpp
  statistics read_statistics(pool_lock const& lock);
  void settle_transfers(pool_lock& lock);
  std::size_t rounded(std::size_t bytes) const noexcept;
  context attach(pool_lock& lock);
  bool has_uncacheable_blocks() const noexcept { return (caches_.alerts() & alert::uncacheable) != 0; }
  context home() const noexcept {
    unsigned long long const id = home_id();
    return {id != 0 ? home_handle_.load(std::memory_order_relaxed) : nullptr, id, -1};
  }
  bool is_direct() const noexcept { return style_ == backings::style::direct_only; }
  /// The host writes its own memory once, and not at each launch.
  bool reuses_in_graphs() const noexcept {
    return !is_host_accessible_ && !is_direct() && !observer_.has_checker();
  }
  /// Whether a forked child may read a block of this size. Like cudaMallocHost, the pool reuses smaller ones at
  /// once.
  bool is_shared_with_children(std::size_t bytes) const noexcept {
    return bytes > largest_small_block && source_->traits().is_shared_by_fork && !is_direct() && home_id() != 0;
  }
  bool is_shareable() const noexcept { return style_ == backings::style::shareable; }

  // These never change, or seldom, and every call reads some of them.
  pool_recipe const recipe_;
  std::unique_ptr<memory_source> const source_;
  unsigned const generation_ = process::generation();
  bool const is_host_accessible_ = source_->traits().is_host_accessible;
  std::size_t const fast_bytes_ = std::min(largest_small_block, source_->refresh_from() / 8 * 7);
  observer const observer_;
  backings::style const style_;
  std::atomic<std::size_t> capacity_{0};         // Zero until the first allocation.
  std::atomic<std::size_t> usable_capacity_{0};  // The same, within the control group's limit.
  std::atomic<bool> has_device_work_{true};
  std::atomic<unsigned long long> home_id_{0};  // The context of the pool's memory, or zero.
  std::atomic<CUcontext> home_handle_{nullptr};
  std::atomic<bool> is_closed_{false};
  block_notes notes_;
  cache_registry caches_;

  // Invariant: each byte that backings_ counts as taken is in exactly one place: a live block, a stream_cache,
  // pending_, loans_, captures_ or a postponed free. mutex_ guards notes_, caches_ and all that follows.
  alignas(64) mutable spin_mutex mutex_;
  usage usage_;
  pending_frees pending_;
  backings backings_;
  capture_table captures_;
  loan_table loans_;
  std::map<address, std::size_t> lendable_;  // A shareable pool's live blocks.
  std::unordered_map<address, std::size_t> waiting_sizes_;
  context home_;
  bool has_served_streams_ = false;  // Whether any device block may have gone straight back to a stream.
  std::size_t max_idle_;
  std::size_t kept_bytes_ = 0;  // What reserve() has promised until the next trim().
  std::size_t peak_pending_bytes_ = 0;
  std::size_t poll_at_streams_ = 0;
  std::uint64_t waits_ = 0, pageable_fallbacks_ = 0;
  std::shared_ptr<std::function<bool(std::size_t)> const> on_out_of_memory_;

  /// What the background thread has been asked to do.
  struct {
    bool fence = false, tidy = false, release_trail = false;
    clock::time_point fence_due;
    bool was_over_max_idle = false;
    int failures = 0;
    enum { waiting, releasing, done } disposal = waiting;
  } background_;

  std::mutex fence_mutex_;  // Lets threads share one wait. Never taken under mutex_.

  std::mutex sleep_mutex_;  // Taken before mutex_. It guards what follows.
  std::unordered_map<address, std::shared_ptr<void>> saved_pages_;
};

}  // namespace berth::core
