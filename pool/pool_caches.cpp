// How the threads' caches come, go, and give their blocks back.

#include "pool/pool.hpp"

namespace berth::core {
namespace {

// Who asks a cache whether it has been used.
constexpr int own_thread = 0, background = 1;

}  // namespace

void pool::take_back(thread_cache& cache) noexcept {
  if (is_inherited()) return;
  pool_lock lock{mutex_};
  usage_.absorb(cache.changes());
  caches_.remove(lock, cache);
  for (auto& each : cache.streams()) drain(lock, each.first, each.second);
  schedule_background_work(lock);
}

/// Also reports this thread's counts. The cache lasts until this thread asks for another.
stream_cache& pool::own_cache(pool_lock const& lock, std::uint64_t stream) {
  if (auto const* known = this_thread::recent(*this, stream)) {
    usage_.absorb(known->thread->changes());
    return *known->cache;
  }
  thread_cache* thread = this_thread::find(*this);
  if (thread == nullptr) {
    thread = &this_thread::open(shared_from_this());
    try {
      caches_.add(lock, *thread);
    } catch (...) {
      this_thread::close(*this);
      throw;
    }
  }
  usage_.absorb(thread->changes());

  auto& streams = thread->streams();
  if (thread->is_due_for_pruning() && streams.count(stream) == 0) {
    for (auto each = streams.begin(); each != streams.end();) {
      bool const is_unused = !each->second.was_used_since_asked(own_thread);
      if (is_unused) {
        drain(lock, each->first, each->second);
        this_thread::forget(*this, each->first);
      }
      each = is_unused ? streams.erase(each) : std::next(each);
    }
    thread->note_pruned();
  }
  stream_cache& cache = streams.try_emplace(stream, stream != 0, is_host_accessible_).first->second;
  has_served_streams_ = has_served_streams_ || cache.reuses_at_once();
  this_thread::remember({this, stream, thread, &cache});
  return cache;
}

/// Peaks are exact only if a thread's changes are counted in order.
void pool::report_own_changes(pool_lock const& /*lock*/) noexcept {
  if (thread_cache* own = this_thread::find(*this)) usage_.absorb(own->changes());
}

/// For a small block that is ready for `cache`, and that has no unfinished use beyond those that the heap knows of.
void pool::cache_or_release(pool_lock const& /*lock*/, stream_cache& cache, extent block) noexcept {
  if (!succeeds([&] { cache.add_ready(block); })) backings_.give(block, {});
}

void pool::evict(pool_lock const& /*lock*/, std::uint64_t stream, stream_cache& cache, bool everything) noexcept {
  cache.evict(everything, [&](extent block) {
    backings_.give(block, cache.reuses_at_once() ? pending_.note_free(stream, block.bytes) : use{});
  });
}

/// A job whose sizes vary leaves blocks in bins that it no longer draws on, and in threads that free what others
/// allocate. Returns those of one stream to the heap, and says whether there were any.
bool pool::evict_unused(pool_lock const& lock, std::uint64_t stream) {
  bool has_evicted = false;
  caches_.visit_all(lock, usage_, [&](thread_cache& thread) {
    auto const found = thread.streams().find(stream);
    if (found == thread.streams().end()) return;
    found->second.evict_unused([&](extent block) {
      backings_.give(block, pending_.note_free(stream, block.bytes));
      has_evicted = true;
    });
  });
  return has_evicted;
}

/// Empties a cache, whose stream may be gone.
void pool::drain(pool_lock const& lock, std::uint64_t stream, stream_cache& cache) noexcept {
  caches_.withdraw_budget(lock, cache);
  evict(lock, stream, cache, true);
  if (extent const warm = cache.take_warm(); warm.bytes != 0) backings_.give(warm, {});
  hold(lock, stream, cache.take_held());
  pending_.abandon(stream);
}

void pool::drain_all(pool_lock const& lock) {
  caches_.visit_all(lock, usage_, [&](thread_cache& thread) {
    for (auto& [stream, cache] : thread.streams()) drain(lock, stream, cache);
  });
}

/// Those that have had no free since the last call.
void pool::drain_idle(pool_lock const& lock) {
  caches_.visit_all(lock, usage_, [&](thread_cache& thread) {
    for (auto& [stream, cache] : thread.streams()) {
      if (!cache.was_used_since_asked(background) && cache.base_budget() != 0) drain(lock, stream, cache);
    }
  });
}

}  // namespace berth::core
