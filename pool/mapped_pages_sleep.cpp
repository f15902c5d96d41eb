// How the pages under live blocks go back to the driver, and return to the same addresses.

#include "pool/mapped_pages.hpp"

namespace berth::core {

std::vector<extent> mapped_pages::fall_asleep(pool_lock& lock) {
  assert(state_ == state::refusing);
  state_ = state::asleep;
  std::vector<extent> serving;
  std::vector<mapping> spare;
  for (auto const& home : ranges_) {
    for (std::size_t i = 0; i < home->slots.size(); ++i) {
      page* const mapped = home->slots[i].mapped;
      if (mapped == nullptr) continue;
      if (mapped->serves == home->start_of(i)) {
        serving.push_back({mapped->serves, mapped->bytes});
      } else {
        spare.push_back({home.get(), i, mapped});
      }
    }
  }
  unmap_all(lock, spare);
  return serving;
}

void mapped_pages::put_away(pool_lock& lock, extent served) {
  page& leaving = *page_serving(served.start);
  {
    reservation::transfer const asking{reserved_, lock};
    source_.unmap(served);
  }
  leaving.is_away = true;
  reserved_.count_driver_calls(1);
  give_up_memory(lock, leaving);
}

std::optional<std::vector<extent>> mapped_pages::refill(pool_lock& lock, context const& owner) {
  std::vector<extent> serving;
  std::vector<page*> empty;
  std::size_t bytes = 0;
  forget_idle_pages();
  for (page& each : pages_) {
    if (page_serving(each.serves) == &each) serving.push_back({each.serves, each.bytes});
    if (!each.has_memory) bytes += empty.emplace_back(&each)->bytes;
  }
  if (bytes > reserved_.room()) return std::nullopt;

  std::vector<page_source::page_handle> made;
  made.reserve(empty.size());
  std::exception_ptr const failure = failure_of([&] {
    reservation::transfer const asking{reserved_, lock};
    if (!source_.may_fit(bytes, owner)) return;
    for (page const* each : empty) {
      auto const handle = source_.create(each->bytes);
      if (!handle) return;
      made.push_back(*handle);
    }
  });
  for (std::size_t i = 0; i < made.size(); ++i) {
    empty[i]->handle = made[i];
    empty[i]->has_memory = true;
    empty[i]->has_failed_to_map = false;
    reserved_.regain(empty[i]->bytes);
  }
  reserved_.count_driver_calls(made.size());
  if (made.size() == empty.size() && !failure) return serving;
  for (std::size_t i = 0; i < made.size(); ++i) give_up_memory(lock, *empty[i]);
  if (failure) std::rethrow_exception(failure);
  return std::nullopt;
}

bool mapped_pages::bring_back(pool_lock& lock, extent served) {
  page& returning = *page_serving(served.start);
  if (!returning.is_away) return true;  // An earlier attempt got this far.
  bool is_mapped = false;
  {
    reservation::transfer const asking{reserved_, lock};
    is_mapped = source_.map(served, returning.handle);
  }
  returning.is_away = !is_mapped;
  reserved_.count_driver_calls(1);
  return is_mapped;
}

void mapped_pages::wake() noexcept {
  assert(std::none_of(pages_.begin(), pages_.end(), [](page const& each) { return each.is_away; }));
  state_ = state::awake;
}

void mapped_pages::discard_sleeping(pool_lock& lock) {
  for (page& each : pages_) {  // A resume that failed may have left some with memory.
    if (!each.is_idle() || !each.has_memory || page_serving(each.serves) != &each) continue;
    each.is_away ? give_up_memory(lock, each) : put_away(lock, {each.serves, each.bytes});
  }
  forget_idle_pages();
  free_empty_ranges(lock);
}

void mapped_pages::forget_idle_pages() noexcept {
  pages_.remove_if([this](page const& each) {
    if (each.has_memory || !each.is_idle()) return false;
    range& home = *range_at(each.serves);
    home.slots[home.index_of(each.serves)] = {};
    --home.mappings;
    --mappings_;
    return true;
  });
}

mapped_pages::page* mapped_pages::page_serving(address at) const noexcept {
  range const* home = range_at(at);
  std::size_t const index = home != nullptr ? home->index_of(at) : 0;
  return home != nullptr && index < home->slots.size() ? home->slots[index].mapped : nullptr;
}

void mapped_pages::give_up_memory(pool_lock& lock, page& unmapped) {
  {
    reservation::transfer const asking{reserved_, lock};
    source_.destroy(unmapped.handle, unmapped.bytes);
  }
  unmapped.has_memory = false;
  reserved_.give_back(unmapped.bytes);
  reserved_.count_driver_calls(1);
}

}  // namespace berth::core
