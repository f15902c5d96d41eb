// A free that the fast path has not served. No step fails for lack of host memory: each has a fallback.

#include "pool/pool.hpp"

#include "platform/os/forked_children.hpp"

namespace berth::core {

void pool::deallocate_slowly(extent asked, stream_order order, bool trusts_order) noexcept {
  pool_lock lock{mutex_, std::defer_lock};
  auto freed = begin_free(lock, asked, order);
  if (!freed) return;
  std::uint64_t const only_stream = freed->note.only_stream;
  if (only_stream != 0 ? only_stream != order.id : !trusts_order) order = {};
  bool const is_kept = freed->note.has_other_users() || !freed->note.graphs.empty();
  if (!is_kept || !(offer_to_family(lock, *freed, order) || keep_for_others(lock, *freed, order))) {
    place(lock, freed->block, order);
  }
  schedule_background_work(lock);
}

void pool::deallocate_captured(void* block, std::size_t bytes, capture_point const& now) noexcept {
  if (now.graph == nullptr) return deallocate_slowly({to_address(block), bytes}, {}, true);
  pool_lock lock{mutex_, std::defer_lock};
  auto freed = begin_free(lock, {to_address(block), bytes}, {}, now.graph);
  if (!freed) return;
  // A block from before the capture is an input that each launch reads afresh, and so may not be reused within the
  // graph.
  bool const is_temporary = freed->note.allocating_graph == now.graph && !freed->note.has_other_users();
  bool const is_offered = is_temporary && reuses_in_graphs() && offer_to_graphs(lock, *freed, now);
  if (!is_offered && !keep_for_others(lock, *freed, {})) place(lock, freed->block, {});
  schedule_background_work(lock);
}

void pool::deallocate_after_all_graphs(void* block, std::size_t bytes) noexcept {
  pool_lock lock{mutex_, std::defer_lock};
  begin_free(lock, {to_address(block), bytes}, {}, nullptr, false);
}

void pool::deallocate_idle(void* block, std::size_t bytes) noexcept {
  pool_lock lock{mutex_, std::defer_lock};
  auto freed = begin_free(lock, {to_address(block), bytes}, {});
  if (!freed || keep_for_others(lock, *freed, {})) return;
  // The caller cannot know that a small block came from a stream's cache, with its last owner's work still queued.
  bool const may_be_from_stream = freed->block.bytes <= largest_small_block && has_served_streams_;
  if (may_be_from_stream || is_direct() || backings_.is_uncacheable(freed->block.start)) {
    place(lock, freed->block, {});
  } else {
    if (auto const* own = this_thread::recent(*this, 0)) own->cache->note_free(freed->block.bytes);
    backings_.give(freed->block, {});
  }
  schedule_background_work(lock);
}

bool pool::deallocate_waiting(void* block, std::optional<std::size_t> bytes) noexcept {
  extent asked{to_address(block), 0};
  {
    pool_lock const lock{mutex_};
    auto const known = waiting_sizes_.extract(asked.start);
    if (!known.empty()) asked.bytes = known.mapped();
  }
  if (asked.bytes == 0 && recipe_.ignores_strangers) return true;
  if (bytes && *bytes != asked.bytes && observer_.checks_frees()) {
    observer_.note_free({asked.start, *bytes}, 0);
  }
  if (asked.bytes == 0) return false;

  bool may_wait =
      !seen_captures::is_any_open() && (!process::is_exiting() || is_direct() || observer_.checks_device());
  auto const prepare_to_wait = [&] {
    if (!source_->uses_cuda()) return;
    may_wait = !fail_own_capture();
    if (may_wait) synchronize_if_unsupported(get_current_context());
  };
  if (may_wait && !succeeds(prepare_to_wait)) may_wait = false;
  pool_lock lock{mutex_, std::defer_lock};
  auto freed = begin_free(lock, asked, {});
  if (!lock.owns_lock()) return true;
  bool const is_kept = !freed || keep_for_others(lock, *freed, {});
  bool const release_waits = !is_kept && may_wait && is_direct();
  if (release_waits) backings_.give(freed->block, {});
  if (!is_kept && !release_waits) quarantine(lock, freed->block);
  if (!may_wait) return true;
  succeeds([&] {
    if (!release_waits) wait_for_device(lock, device_fence::caller::waiting_free);
    collect(lock);
    // cudaFreeHost gives the memory back, so an allocator that stands in for it keeps only so much.
    std::size_t const usual = process::is_exiting() || is_direct() ? 0 : std::min(2 * GiB, usable_capacity_ / 16);
    std::size_t const keep =
        std::max(kept_bytes_, usage_.used_bytes() + (max_idle_ <= max_bytes ? max_idle_ : usual));
    if (is_direct() || backings_.reserved().bytes() > keep) backings_.release(lock, keep);
  });
  return true;
}

/// What every free does first. It takes the lock, and adds the graphs and processes that may use the block to its
/// note. The caller must then put the block somewhere before it unlocks. Returns nothing if there is no block to
/// put, or if the free is postponed: the host has no memory, or `knows_graphs` is false.
std::optional<pool::freed_block> pool::begin_free(pool_lock& lock, extent asked, stream_order const& order,
                                                  std::shared_ptr<graph_life> const& capturing_graph,
                                                  bool knows_graphs) noexcept {
  if (recipe_.ignores_strangers && !owns(asked.start)) return std::nullopt;
  if (observer_.is_active()) observer_.note_free(asked, order.id);
  if (asked.bytes == 0) return std::nullopt;
  extent const block{asked.start, rounded(asked.bytes)};
  graph_list open_graphs;
  if (knows_graphs && seen_captures::may_be_open())
    knows_graphs = succeeds([&] { open_graphs = seen_captures::list_open(); });
  lock.lock();
  if (is_shareable()) lendable_.erase(block.start);
  auto freed = knows_graphs ? find_users(lock, block, open_graphs, capturing_graph) : std::nullopt;
  // An uncacheable block goes back to the system, where a checker's mark would outlive it.
  if (observer_.has_checker() && freed && freed->note.graphs.empty() && !backings_.is_uncacheable(block.start)) {
    unlocked const telling{lock};
    observer_.forbid(block);
  }
  if (auto const* own = this_thread::recent(*this, order.id)) {
    usage_.absorb(own->thread->changes());
  } else {
    report_own_changes(lock);
  }
  usage_.count_free(asked.bytes, block.bytes);
  if (!freed) postpone_free(lock, block);
  return freed;
}

/// Removes the block's note, and adds the users that never named the block to berth: open captures, and children
/// that were forked while it was live. It allocates all that keep_for_others() needs. If the host has no memory for
/// that, it returns nothing and the note stays.
std::optional<pool::freed_block> pool::find_users(pool_lock const& lock, extent block,
                                                  graph_list const& open_graphs,
                                                  std::shared_ptr<graph_life> const& capturing_graph) noexcept try {
  freed_block freed{block, {}, {}};
  block_note* const stored_note = notes_.is_empty() ? nullptr : notes_.find(block.start);
  block_note& note = stored_note != nullptr ? *stored_note : freed.note;
  std::erase_if(note.graphs, std::mem_fn(&graph_life::is_over));
  if (capturing_graph != nullptr) add_graphs(note.graphs, {capturing_graph});
  for (auto const& graph : open_graphs) {
    if (std::ranges::count(note.unrelated_graphs, graph) == 0) add_graphs(note.graphs, {graph});
  }
  if (is_shared_with_children(block.bytes)) forked_children::append_since(note.fork_count, note.loans);

  bool const awaits_completions = !note.other_streams.empty() || !note.loans.empty();
  if (awaits_completions || !note.graphs.empty()) freed.record.resize(1);
  if (awaits_completions) {
    note.other_streams.reserve(note.other_streams.size() + 1);
    note.loans.reserve(note.loans.size() + note.other_streams.size() + 1);
  }
  if (stored_note != nullptr) {
    freed.note = notes_.take(block.start);
    caches_.set_alert(lock, alert::noted, !notes_.is_empty());
  }
  return freed;
} catch (std::exception const&) {
  return std::nullopt;
}

/// For a block whose users the host has no memory to record. finish_postponed_frees() tries again.
void pool::postpone_free(pool_lock const& /*lock*/, extent block) noexcept {
  if (block_note* const note = notes_.find(block.start)) note->unrelated_graphs.clear();
  backings_.blocks().postpone(block);
}

/// The streams and captures of those frees are no longer known, so each block waits for every graph and a fence.
void pool::finish_postponed_frees(pool_lock& lock) {
  std::optional<graph_list> const graphs = list_live_graphs();
  if (!graphs) return;
  for (extent const& block : backings_.blocks().list_postponed()) {
    auto freed = find_users(lock, block, *graphs, nullptr);
    if (!freed) return;
    backings_.blocks().end_postponement(block);
    if (!keep_for_others(lock, *freed, {})) quarantine(lock, block);
  }
}

/// Puts a block that no graph has where it waits for `order`.
void pool::place(pool_lock& lock, extent block, stream_order const& order) noexcept {
  if (is_direct() && this_thread::has_allocated()) {
    backings_.give(block, {});
    succeeds([&] { backings_.release(lock, 0); });
    return;
  }
  if (is_direct() || (has_uncacheable_blocks() && backings_.is_uncacheable(block.start)))
    return quarantine(lock, block);
  stream_cache* local_cache = nullptr;
  if (!succeeds([&] { local_cache = &own_cache(lock, order.id); })) return release_after_fence(lock, block);
  stream_cache& cache = *local_cache;
  cache.note_free(block.bytes);
  caches_.review_budget(lock, cache);

  if (cache.reuses_at_once()) {
    if (block.bytes > largest_small_block || !succeeds([&] { cache.add_ready(block); })) {
      backings_.give(block, pending_.note_free(order.id, block.bytes));
    }
    bool const evicts = cache.has_too_much_ready();
    if (evicts) evict(lock, order.id, cache, false);
    // This is the last moment at which the stream is sure to exist. Others can take the memory only after a mark,
    // so little is left without one, and less where there are others.
    bool const is_alone = pending_.stream_count() <= 1;
    std::size_t const unmarked = pending_.unmarked_bytes(order.id);
    if (is_alone && order.handle == CU_STREAM_LEGACY) {
      // An event on this stream passes through a second one, which leaves a gap between its kernels.
      if (unmarked > cache.base_budget() + usage_.used_bytes() / 8) mark(lock, order);
    } else if (evicts || unmarked > (is_alone ? cache.base_budget() + cache.live_bytes() / 8
                                              : cache.base_budget() / 2 + cache.live_bytes() / 32)) {
      mark(lock, order);
    }
    return;
  }
  if (!succeeds([&] { cache.add_held(block); })) return release_after_fence(lock, block);
  if (cache.has_too_much_ready()) evict(lock, order.id, cache, false);
  if (!cache.has_too_much_held()) return;
  hold(lock, order.id, cache.take_held());
  if (order.id != 0) mark(lock, order);
}

/// Returns false, with nothing changed, if the host has no memory to record the offer.
bool pool::offer_to_graphs(pool_lock const& /*lock*/, freed_block const& freed,
                           capture_point const& freed_at) noexcept {
  return succeeds([&] {
    captures_.offer(freed.block, backings_.region_at(freed.block.start), freed.note.graphs, freed_at);
    backings_.blocks().erase(freed.block.start);
  });
}

/// A family keeps all its graphs' memory to the end. So that one whose graphs come and go does not grow for ever, a
/// block that is freed after its capture serves their later ones. Says whether this is such a block.
bool pool::offer_to_family(pool_lock const& lock, freed_block const& freed, stream_order const& order) noexcept {
  std::shared_ptr<graph_life> const& graph = freed.note.allocating_graph;
  if (graph == nullptr || freed.note.has_other_users() || order.id == 0 || !reuses_in_graphs()) return false;
  if (graph->family() == nullptr || freed.note.graphs.empty() || seen_captures::may_be_open()) return false;
  graph->family()->note_outside_use();
  capture_point freed_at{graph, to_address(order.handle), {}};
  return succeeds([&] { freed_at.last_nodes = {nullptr}; }) && offer_to_graphs(lock, freed, freed_at);
}

/// Keeps the block of one entry for its graphs. If the host has no memory for that, poll_loans() tries again.
void pool::hold_for_graphs(pool_lock const& /*lock*/, loan_table::entry_list record) noexcept {
  if (!succeeds([&] { captures_.hold(record.front().block, record.front().graphs); }))
    loans_.hold(std::move(record));
}

/// Keeps blocks until the stream's work so far has finished or, for stream 0, until the next device fence.
void pool::hold(pool_lock const& lock, std::uint64_t stream, pending_frees::block_list blocks) noexcept {
  if (!succeeds([&] { pending_.hold(stream, std::move(blocks)); })) {
    for (extent const& block : blocks) release_after_fence(lock, block);
  }
  if (stream != 0) return;
  peak_pending_bytes_ = std::max(peak_pending_bytes_, pending_.held_bytes());
  if (!has_device_work_) pending_.finish_fence(pending_.begin_fence());
}

/// Keeps a block until the next device fence.
void pool::quarantine(pool_lock const& lock, extent block) noexcept {
  if (!succeeds([&] { hold(lock, 0, {block}); })) release_after_fence(lock, block);
}

/// Returns any range to the heap, for use after the next device fence. It enters no cache and needs no host memory.
void pool::release_after_fence(pool_lock const& /*lock*/, extent range) noexcept {
  backings_.give(range, pending_.note_unordered_free(range.bytes));
  if (!has_device_work_) pending_.finish_fence(pending_.begin_fence());
}

/// Records an event behind all that the stream has freed so far.
void pool::mark(pool_lock& lock, stream_order const& order) noexcept {
  pending_frees::open_mark made{};
  if (!succeeds([&] { made = pending_.begin_mark(order.id); })) return;
  peak_pending_bytes_ = std::max(peak_pending_bytes_, pending_.held_bytes());
  {
    unlocked const recording{lock};
    made.event = order.mark(order.handle, std::move(made.event));
  }
  backings_.reserved().count_driver_calls(1);
  pending_.finish_mark(std::move(made));
  // Streams that come and go each leave an event. They are looked at each time that their number has doubled.
  if (pending_.stream_count() <= poll_at_streams_ + 64) return;
  succeeds([&] { poll(lock, 0); });
  poll_at_streams_ = 2 * pending_.stream_count();
}

}  // namespace berth::core
