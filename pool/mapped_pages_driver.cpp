// How pages and address ranges are made, moved and released. Each function lets go of the lock for the driver's
// calls, and leaves the invariant whole if one of them fails.

#include "pool/mapped_pages.hpp"

#include "platform/checkers.hpp"
#include "platform/os/host_limits.hpp"

#include <unordered_set>

namespace berth::core {
namespace {

/// A zone's first range has small pages, so that a pool that holds little reserves little.
constexpr std::size_t first_range_bytes = 64 * MiB;
/// Its second leaves room for a job's spare mappings, and yet a thousand pools fit the address space.
constexpr std::size_t second_range_bytes = 32 * GiB;
/// The same for a shareable pool, whose receivers may be short of address space.
constexpr std::size_t second_mirrored_range_bytes = GiB;
/// Under a lower limit than this, large pages would waste too much of it.
constexpr std::size_t limit_for_large_pages = 4 * GiB;

/// Up to this much, new pages are made. Past it, idle ones are moved. A pinned page takes about as long to move as
/// to fill, so more of them are kept.
constexpr std::size_t page_budget(std::size_t peak, bool is_host) noexcept {
  return peak + (is_host ? std::max(peak / 5, std::min(peak, 256 * MiB)) : std::max(peak / 512, 16 * MiB));
}

/// The recorded jobs settle at up to 3.4 mappings a page. Each costs the driver some memory.
constexpr std::size_t most_mappings(std::size_t pages) noexcept { return 4 * pages + 64; }

}  // namespace

void mapped_pages::release(pool_lock& lock, std::size_t keep) {
  if (state_ == state::asleep) return;
  std::vector<page*> leaving;
  std::size_t remaining = reserved_.bytes();
  for (auto each = pages_.rbegin(); each != pages_.rend() && remaining > keep; ++each) {
    if (!each->is_idle() || !each->uses.is_finished(pending_)) continue;
    leaving.push_back(&*each);
    remaining -= each->bytes;
  }
  std::unordered_set<page const*> const is_leaving{leaving.begin(), leaving.end()};
  std::vector<mapping> mappings;
  for (auto const& home : ranges_) {
    for (std::size_t i = 0; i < home->slots.size() && !leaving.empty(); ++i) {
      if (is_leaving.count(home->slots[i].mapped) != 0) mappings.push_back({home.get(), i, home->slots[i].mapped});
    }
  }
  if (!leaving.empty()) {
    profiler_range const shown{"release"};
    for (page* each : leaving) each->withhold();
    std::exception_ptr const failure = failure_of([&] { unmap_all(lock, mappings); });
    destroy_pages(lock, leaving);
    peak_taken_bytes_ = taken_bytes_;
    if (failure) std::rethrow_exception(failure);
  }
  free_empty_ranges(lock);
}

std::size_t mapped_pages::get_max_speculative_bytes() {
  constexpr std::size_t share = 8;
  std::size_t const available_bytes = get_available_address_bytes();
  return (available_bytes - std::min(available_bytes, 3 * all_range_bytes_)) / share;
}

bool mapped_pages::add_range(pool_lock& lock, request const& wanted) {
  std::size_t const needed =
      round_up(wanted.bytes + (wanted.alignment > page_source::smallest_page ? wanted.alignment : 0),
               page_source::smallest_page);
  std::size_t largest = 0;
  for (auto const& each : ranges_) {
    if (each->kind == wanted.home() && !each->is_dead) largest = std::max(largest, each->span.bytes);
  }
  std::size_t const usual_bytes = source_.is_mirrored() ? second_mirrored_range_bytes : second_range_bytes;
  std::size_t bytes = std::max({4 * needed, 4 * largest, 4 * std::min(reserved_.limit(), usual_bytes / 4)});
  if (largest == 0 && needed <= first_range_bytes) bytes = first_range_bytes;
  if (wanted.is_for_room) bytes = needed;
  // Pinned pages stay small for longer, as they cost by the byte. But each mapping of them is one of the 65,000
  // that Linux allows a process.
  bool const has_large_pages = wanted.home() != zone::small && reserved_.limit() >= limit_for_large_pages &&
                               bytes > (is_host_ ? second_range_bytes : first_range_bytes);
  auto made = std::make_unique<range>();
  made->kind = wanted.home();
  made->page_shift = floor_log2(has_large_pages ? large_page : page_source::smallest_page);
  std::size_t const min_bytes = round_up(needed, made->page_bytes());
  extent& span = made->span;
  bytes = std::min(bytes, std::max(get_max_speculative_bytes(), largest / 4));
  span.bytes = std::max(min_bytes, round_up(bytes, made->page_bytes()));
  {
    reservation::transfer const asking{reserved_, lock};
    while ((span.start = source_.reserve_addresses(span.bytes)) == 0) {
      if (span.bytes == min_bytes) return false;
      span.bytes = std::max(min_bytes, round_up(span.bytes / 4, made->page_bytes()));
    }
  }
  try {
    ranges_.reserve(ranges_.size() + 1);
    heaps_[made->kind].give(span, *made);
  } catch (...) {
    reservation::transfer const returning{reserved_, lock};
    source_.free_addresses(span);
    throw;
  }
  all_range_bytes_ += span.bytes;
  ranges_.push_back(std::move(made));
  return true;
}

/// Called without the pool's lock. Returns false if the driver has no memory, or if it fails for a page that it has
/// mapped before: another page may do. `has_failed` is set for any failure but lack of memory.
bool mapped_pages::map_page(mapping const& target, bool& has_failed) {
  page& physical = *target.mapped;
  try {
    bool const is_mapped = source_.map({target.home->start_of(target.index), physical.bytes}, physical.handle);
    if (is_mapped) physical.was_mapped = true;
    return is_mapped;
  } catch (runtime_failure const&) {
    has_failed = true;
    if (!physical.was_mapped) throw;
    return false;
  }
}

/// Gives idle pages to those missing slots that are not to get new ones. False if the limit allows too few of
/// either.
bool mapped_pages::choose_pages(std::vector<mapping>& missing, extent block, request const& wanted) {
  if (missing.empty()) return true;
  range const& home = *missing.front().home;
  std::size_t const budget =
      wanted.is_frugal ? 0 : page_budget(std::max(peak_taken_bytes_, taken_bytes_), is_host_);
  std::size_t const in_budget = std::min(reserved_.room(), budget - std::min(budget, reserved_.bytes()));
  std::size_t const to_move = missing.size() - std::min(missing.size(), in_budget >> home.page_shift);

  std::vector<page*> idle;
  for (auto each = pages_.begin(); each != pages_.end() && to_move != 0; ++each) {
    if (each->is_idle() && each->bytes == home.page_bytes() && !each->has_failed_to_map &&
        each->uses.obstacle(0, each->bytes, wanted.stream, pending_) == 0) {
      idle.push_back(&*each);
    }
  }
  // Pages that last served far into the newest range are the least likely to be wanted there again soon. Where the
  // driver put each range must not matter, or a replay would differ.
  auto const rank = [this](page const* each) {
    auto const is_home = [each](auto const& one) { return one->span.contains(each->serves); };
    return std::pair{std::find_if(ranges_.begin(), ranges_.end(), is_home) - ranges_.begin(), each->serves};
  };
  std::sort(idle.begin(), idle.end(), [&rank](page const* a, page const* b) { return rank(a) > rank(b); });
  idle.resize(std::min(idle.size(), to_move));
  if ((missing.size() - idle.size()) << home.page_shift > reserved_.room()) return false;

  for (mapping& each : missing) {
    if (idle.empty()) break;
    auto const [from, to] = home.part_of(each.index, block);
    each.mapped = idle.back();
    each.mapped->taken_bytes = to - from;
    each.mapped->serves = home.start_of(each.index);
    idle.pop_back();
  }
  return true;
}

/// Makes the pages that are still missing, and maps them all. Slots that it does not reach stay set aside.
bool mapped_pages::map_all(pool_lock& lock, std::vector<mapping>& missing, extent block, context const& owner) {
  if (missing.empty()) return true;
  range& home = *missing.front().home;
  auto const lacks_page = [](mapping const& each) { return each.mapped == nullptr; };
  auto const promised = static_cast<std::size_t>(std::count_if(missing.begin(), missing.end(), lacks_page))
                        << home.page_shift;
  std::list<page> made;
  std::size_t done = 0;
  bool has_failed = false;
  reserved_.promise(promised);
  std::exception_ptr const failure = failure_of([&] {
    reservation::transfer const asking{reserved_, lock};
    if (!source_.may_fit(promised, owner)) return;
    for (; done < missing.size(); ++done) {
      mapping& each = missing[done];
      if (each.mapped == nullptr) {
        std::list<page> node(1);  // Made first, so that a failure loses no handle.
        auto const handle = source_.create(home.page_bytes());
        if (!handle) return;
        each.mapped = &node.front();
        each.mapped->handle = *handle;
        each.mapped->bytes = home.page_bytes();
        made.splice(made.end(), node);
      }
      if (!map_page(each, has_failed)) return;
    }
  });

  if (has_failed) missing[done].mapped->has_failed_to_map = true;
  reserved_.fulfil(promised, made.size() << home.page_shift);
  reserved_.count_driver_calls(made.size() + done);
  pages_.splice(pages_.end(), made);
  for (std::size_t i = 0; i < missing.size(); ++i) {
    page* const mapped = missing[i].mapped;
    if (mapped == nullptr) continue;
    auto const [from, to] = home.part_of(missing[i].index, block);
    mapped->taken_bytes = i < done ? to - from : 0;
    if (i >= done) continue;
    mapped->serves = home.start_of(missing[i].index);
    ++mapped->mappings;
    home.slots[missing[i].index] = {mapped, 0};
  }
  home.mappings += done;
  mappings_ += done;
  if (failure) std::rethrow_exception(failure);
  return done == missing.size();
}

/// A job that never repeats would go on adding mappings. Drops the longest unused of those that no work can be
/// using.
void mapped_pages::drop_spare_mappings(pool_lock& lock) {
  if (mappings_ <= most_mappings(pages_.size())) return;
  std::vector<mapping> spare;
  for (auto const& home : ranges_) {
    for (std::size_t i = 0; i < home->slots.size(); ++i) {
      auto const [mapped, last_use] = home->slots[i];
      if (mapped == nullptr || mapped == &in_transfer_ || mapped->serves == home->start_of(i)) continue;
      if (mapped->uses.is_finished(pending_, last_use)) spare.push_back({home.get(), i, mapped});
    }
  }
  auto const last_use = [](mapping const& each) { return each.home->slots[each.index].last_use; };
  std::sort(spare.begin(), spare.end(), [&](auto const& a, auto const& b) { return last_use(a) < last_use(b); });
  // A few at a time, so that no one allocation pays for many.
  spare.resize(std::min(spare.size(), mappings_ - most_mappings(pages_.size()) + 4));
  unmap_all(lock, spare);
}

void mapped_pages::unmap_all(pool_lock& lock, std::span<mapping const> leaving) {
  for (mapping const& each : leaving) each.home->slots[each.index].mapped = &in_transfer_;
  std::size_t done = 0;
  std::exception_ptr const failure = failure_of([&] {
    reservation::transfer const asking{reserved_, lock};
    for (; done < leaving.size(); ++done) {
      range const& home = *leaving[done].home;
      source_.unmap({home.start_of(leaving[done].index), home.page_bytes()});
    }
  });
  for (std::size_t i = 0; i < leaving.size(); ++i) {
    auto const [home, index, mapped] = leaving[i];
    home->slots[index].mapped = i < done ? nullptr : mapped;
    if (i >= done) continue;
    --mapped->mappings;
    --home->mappings;
  }
  mappings_ -= done;
  reserved_.count_driver_calls(done);
  if (failure) std::rethrow_exception(failure);
}

/// Destroys those of some withheld pages that are no longer mapped. The others become idle again.
void mapped_pages::destroy_pages(pool_lock& lock, std::span<page*> leaving) {
  auto const still_mapped = std::ranges::partition(leaving, [](page const* entry) { return entry->mappings == 0; });
  std::size_t const unmapped_count = leaving.size() - still_mapped.size();
  std::size_t destroyed_count = 0;
  std::exception_ptr const failure = failure_of([&] {
    reservation::transfer const asking{reserved_, lock};
    for (; destroyed_count < unmapped_count; ++destroyed_count)
      source_.destroy(leaving[destroyed_count]->handle, leaving[destroyed_count]->bytes);
  });
  for (page* withheld : leaving) withheld->taken_bytes = 0;
  for (page* destroyed : leaving.first(destroyed_count)) {
    reserved_.give_back(destroyed->bytes);
    destroyed->has_memory = false;
  }
  reserved_.count_driver_calls(destroyed_count);
  pages_.remove_if([](page const& entry) { return !entry.has_memory && !entry.is_away; });
  if (failure) std::rethrow_exception(failure);
}

void mapped_pages::free_empty_ranges(pool_lock& lock) {
  if (keeps_ranges_) return;
  auto const is_empty = [](auto const& each) { return each->taken_bytes == 0 && each->mappings == 0; };
  for (auto found = ranges_.begin();
       (found = std::find_if(ranges_.begin(), ranges_.end(), is_empty)) != ranges_.end();) {
    extent const span = (*found)->span;
    heaps_.remove_region(**found);
    ranges_.erase(found);
    all_range_bytes_ -= span.bytes;
    reservation::transfer const returning{reserved_, lock};
    source_.free_addresses(span);
  }
}

}  // namespace berth::core
