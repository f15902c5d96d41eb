#include "pool/loan_table.hpp"

#include "platform/errors.hpp"

#include <algorithm>

namespace berth::core {

void loan_table::hold(entry_list freed) noexcept {
  for (entry const& added : freed) bytes_ += added.block.bytes;
  entries_.splice(entries_.end(), freed);
  last_change_ = clock::now();
}

/// `visit` may remove the entry that it is given.
template <class Visit>
void loan_table::visit_ends(std::size_t most, Visit visit) {
  std::size_t const oldest = std::min(most, entries_.size());
  std::size_t const newest = std::min(most, entries_.size() - oldest);
  auto const first_new = std::prev(entries_.end(), static_cast<std::ptrdiff_t>(newest));
  auto each = entries_.begin();
  for (std::size_t i = 0; i < oldest; ++i) visit(each++);
  for (each = first_new; each != entries_.end();) visit(each++);
}

std::vector<loan_table::completion_list> loan_table::awaited(std::size_t most) {
  std::vector<completion_list> chosen;
  visit_ends(most, [&chosen](auto each) { chosen.push_back(each->awaited); });
  return chosen;
}

loan_table::entry_list loan_table::take_returned(std::size_t most) noexcept {
  entry_list returned;
  visit_ends(most, [&](auto each) {
    if (!std::all_of(each->awaited.begin(), each->awaited.end(), std::mem_fn(&completion::is_known_done))) return;
    bytes_ -= each->block.bytes;
    returned.splice(returned.end(), entries_, each);
  });
  if (!returned.empty()) last_change_ = clock::now();
  return returned;
}

void loan_table::validate(std::vector<extent>& places) const {
  std::size_t bytes = 0;
  for (entry const& each : entries_) bytes += places.emplace_back(each.block).bytes;
  require_invariant(bytes == bytes_, "the blocks on loan add up");
}

}  // namespace berth::core
