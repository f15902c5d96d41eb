// The classes that keep freed blocks.

#include "fakes.hpp"
#include "pool/backing.hpp"
#include "pool/block_notes.hpp"
#include "pool/capture_table.hpp"
#include "pool/thread_cache.hpp"

#include <future>

using namespace berth::core;

namespace {

/// Follows the streams that it is given.
struct follows_streams final : capture_ancestry {
  explicit follows_streams(std::vector<std::uint64_t> streams) : streams(std::move(streams)) {}
  bool follows(capture_point const& earlier) const noexcept override {
    return std::count(streams.begin(), streams.end(), earlier.stream) != 0;
  }
  std::vector<std::uint64_t> streams;
};

}  // namespace

TEST_CASE("pending_frees: a mark covers its own stream's earlier frees, and nothing else") {
  pending_frees pending;
  use const before = pending.note_free(1, KiB);
  use const elsewhere = pending.note_free(2, KiB);
  pending.hold(1, {{MiB, KiB}});
  auto const event = mark(pending, 1);
  use const after = pending.note_free(1, KiB);
  CHECK((!pending.is_finished(before) && !pending.has_finished()));
  finish(pending, *event);
  CHECK((pending.is_finished(before) && !pending.is_finished(elsewhere) && !pending.is_finished(after)));
  CHECK(pending.take_finished().at(0).start == MiB);
}

TEST_CASE("pending_frees: a fence covers what was freed before it began") {
  pending_frees pending;
  use const before = pending.note_free(1, KiB);
  pending.hold(0, {{MiB, KiB}});
  CHECK(pending.unfenced_bytes() == KiB);
  std::uint64_t const fence = pending.begin_fence();
  pending.hold(0, {{2 * MiB, 4 * KiB}});
  pending.finish_fence(fence);
  CHECK((pending.is_finished(before) && pending.take_finished().size() == 1 && !pending.has_finished()));
  CHECK((pending.unfinished_bytes(0) == 4 * KiB && pending.stream_count() == 1));
}

TEST_CASE("pending_frees: a stream's events are bounded, and what it abandons calls for a fence") {
  pending_frees pending;
  for (int i = 0; i < 100; ++i) {
    pending.note_free(1, MiB);
    mark(pending, 1);
  }
  CHECK(pending.unfinished_marks(1).at(0).size() <= 8);
  pending.abandon(1);
  CHECK(pending.unfenced_bytes() == 0);
  pending.note_free(1, MiB);
  pending.abandon(1);
  CHECK(pending.unfenced_bytes() == MiB);
  mark(pending, 1);
  CHECK(pending.unfenced_bytes() == 0);
}

TEST_CASE("stream_cache: it keeps nothing until it has earned a budget or has something live") {
  stream_cache cache{true, false};
  cache.add_ready({MiB, KiB});
  CHECK(cache.has_too_much_ready());
  CHECK(cache.pop(classify(KiB)) == MiB);
  CHECK_FALSE(cache.try_push(MiB, classify(KiB)));
  cache.note_allocation(KiB);
  CHECK(cache.try_push(MiB, classify(KiB)));

  for (int i = 0; i < 10'000; ++i) cache.note_free(KiB);
  cache.review_budget(MiB);
  CHECK(cache.ready_room() == MiB - KiB);
}

TEST_CASE("stream_cache: host memory is held and not reused, and eviction takes the largest first") {
  stream_cache host{true, true};
  host.add_held({MiB, KiB});
  CHECK((host.pop(classify(KiB)) == 0 && host.take_held().size() == 1 && host.held_bytes() == 0));

  host.note_allocation(16 * KiB);
  host.add_ready({MiB, KiB});
  host.add_ready({2 * MiB, 64 * KiB});
  std::vector<address> evicted;
  host.evict(false, [&evicted](extent each) { evicted.push_back(each.start); });
  CHECK(evicted == std::vector<address>{2 * MiB});
}

TEST_CASE("cache_registry: a visit waits for a thread that is on its fast path" *
          doctest::skip(!can_fence_all_threads())) {
  spin_mutex mutex;
  cache_registry registry;
  thread_cache cache;
  usage total;
  registry.add(pool_lock{mutex}, cache);
  auto busy = std::make_unique<thread_cache::busy_scope>(cache);
  auto visit = std::async(std::launch::async,
                          [&] { registry.visit_all(pool_lock{mutex}, total, [](thread_cache& /*each*/) {}); });
  CHECK(rig::eventually([&] { return registry.alerts() == alert::paused; }));
  cache.changes().count_allocation(1, granule);
  CHECK(visit.wait_for(std::chrono::milliseconds{20}) == std::future_status::timeout);
  busy.reset();
  visit.get();
  CHECK((total.used_bytes() == granule && registry.alerts() == 0));
}

TEST_CASE("usage: a thread's peak counts on top of the pool's level") {
  usage total;
  usage changes;
  total.count_allocation(100, 512);
  changes.count_allocation(50, 512);
  changes.count_free(50, 512);
  changes.count_free(100, 512);
  total.absorb(changes);
  CHECK((total.requested_bytes() == 0 && total.peak_requested_bytes() == 150 && total.frees() == 2 &&
         changes.frees() == 0));
}

TEST_CASE("block_notes: a note is found once") {
  block_notes notes;
  notes[MiB].only_stream = 5;
  CHECK((notes.may_have(MiB) && notes.take(2 * MiB).only_stream == 0 && notes.take(MiB).only_stream == 5));
  CHECK((notes.is_empty() && !notes.may_have(MiB)));
}

TEST_CASE("capture_table: only work that follows a free reuses it, and neighbours serve together") {
  capture_table table{false};
  auto const graph = std::make_shared<graph_life>();
  region home;
  region other;
  table.offer({MiB, MiB}, &home, {graph}, {graph, 1, {}});
  table.offer({2 * MiB, MiB}, &home, {graph}, {graph, 2, {}});
  table.offer({3 * MiB, MiB}, &other, {graph}, {graph, 2, {}});
  capture_point const now{graph, 3, {}};
  CHECK(table.find(KiB, granule, now, follows_streams{{}}).start == 0);
  CHECK(table.find(2 * MiB, granule, now, follows_streams{{2}}).start == 0);
  CHECK(table.find(MiB + KiB, granule, now, follows_streams{{1, 2}}).start == MiB);
  table.remove({MiB, MiB + KiB});
  CHECK(table.find(KiB, granule, {std::make_shared<graph_life>(), 2, {}}, follows_streams{{2}}).start == 0);
  std::size_t range_count = 0;
  auto const count_range = [&range_count](extent /*range*/, bool /*has_outside_use*/) { ++range_count; };
  table.collect_ranges(count_range);
  CHECK(range_count == 0);
  graph->end();
  table.collect_ranges(count_range);
  CHECK((range_count == 2 && table.bytes() == 0));
}

TEST_CASE("capture_table: memory that serial graphs share comes back with the last of them") {
  capture_table table{true};
  auto const first = std::make_shared<graph_life>();
  auto const second = std::make_shared<graph_life>();
  region home;
  table.offer({MiB, MiB}, &home, {first}, {first, 1, {}});
  auto taken = table.find(MiB, granule, {second, 1, {}}, follows_streams{{}});
  CHECK((taken.start == MiB && taken.graphs == graph_list{first}));
  table.remove({MiB, MiB});
  table.hold({MiB, MiB}, {first, second});
  second->end();
  CHECK(table.collect_blocks().empty());
  first->end();
  CHECK(table.collect_blocks().size() == 1);
}
