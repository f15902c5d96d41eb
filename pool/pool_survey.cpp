// Where each of a pool's bytes is: for a snapshot, and to check that it is in exactly one place.

#include "pool/pool.hpp"

#include <algorithm>

namespace berth::core {
namespace {

void sort_by_address(std::vector<extent>& places) {
  std::sort(places.begin(), places.end(), [](extent const& a, extent const& b) { return a.start < b.start; });
}

/// Requires that they are sorted.
std::vector<extent> joined(std::vector<extent> const& places) {
  std::vector<extent> runs;
  for (extent const& each : places) {
    if (!runs.empty() && runs.back().end() == each.start) {
      runs.back().bytes += each.bytes;
    } else {
      runs.push_back(each);
    }
  }
  return runs;
}

/// Requires that `places` are sorted. Gives the first that ends after the address.
auto first_ending_after(std::vector<extent> const& places, address at) {
  return std::partition_point(places.begin(), places.end(), [at](extent const& each) { return each.end() <= at; });
}

std::vector<block_index::entry> without(std::vector<block_index::entry> blocks, std::vector<extent> const& freed) {
  auto const is_freed = [&freed](block_index::entry const& each) {
    auto const found = first_ending_after(freed, each.block.start);
    return found != freed.end() && found->contains(each.block.start);
  };
  blocks.erase(std::remove_if(blocks.begin(), blocks.end(), is_freed), blocks.end());
  return blocks;
}

}  // namespace

/// The blocks that have been freed but are not back in the heap. Each part checks its invariant as it lists them.
std::vector<extent> pool::freed_blocks(pool_lock const& lock) {
  std::vector<extent> places = backings_.blocks().list_postponed();
  caches_.visit_all(lock, usage_, [&places](thread_cache& thread) {
    for (auto const& [stream, cache] : thread.streams()) cache.validate(places);
  });
  pending_.validate(places);
  captures_.validate(places);
  loans_.validate(places);
  sort_by_address(places);
  return places;
}

pool::survey pool::take_survey() {
  pool_lock lock{mutex_};
  settle_transfers(lock);
  std::vector<extent> taken = freed_blocks(lock);
  std::vector<block_index::entry> blocks = backings_.blocks().sorted();
  std::vector<extent> memory = backings_.memory();
  lock.unlock();

  survey found{without(std::move(blocks), taken), joined(taken), {}};
  for (auto const& each : found.live) taken.push_back(each.block);
  sort_by_address(taken);
  sort_by_address(memory);
  for (extent rest : memory) {
    for (auto each = first_ending_after(taken, rest.start); each != taken.end() && each->overlaps(rest); ++each) {
      if (each->start > rest.start) found.free.push_back({rest.start, each->start - rest.start});
      rest = {each->end(), rest.end() - std::min(rest.end(), each->end())};
    }
    if (rest.bytes != 0) found.free.push_back(rest);
  }
  found.free = joined(found.free);
  return found;
}

void pool::validate() {
  pool_lock lock{mutex_};
  settle_transfers(lock);
  std::vector<extent> places = freed_blocks(lock);
  std::size_t taken = usage_.used_bytes();
  for (extent const& each : places) {
    require_invariant(backings_.region_at(each.start) != nullptr, "a freed block lies in the pool's memory");
    taken += each.bytes;
  }
  require_invariant(taken == backings_.taken_bytes(),
                    "each taken byte is live, cached, pending, lent or a graph's");

  std::size_t live = 0;
  for (auto const& each : without(backings_.blocks().sorted(), places))
    live += places.emplace_back(each.block).bytes;

  backings_.validate(places);
  sort_by_address(places);
  auto const overlap = [](extent const& a, extent const& b) { return a.overlaps(b); };
  require_invariant(std::adjacent_find(places.begin(), places.end(), overlap) == places.end(),
                    "no byte is in two places");
  require_invariant(live == usage_.used_bytes(), "the index has each live block");
}

}  // namespace berth::core
