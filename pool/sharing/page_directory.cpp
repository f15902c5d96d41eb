#include "pool/sharing/page_directory.hpp"

#include <cassert>

namespace berth::core {

std::vector<page_directory::entry> page_directory::under(extent part) const {
  std::lock_guard const lock{mutex_};
  std::vector<entry> found;
  auto each = mappings_.upper_bound(part.start);
  assert(each != mappings_.begin());
  for (--each; each != mappings_.end() && each->first < part.end(); ++each) found.push_back(each->second);
  return found;
}

bool page_directory::is_mapped(address start, std::uint64_t serial) const {
  std::lock_guard const lock{mutex_};
  auto const found = mappings_.find(start);
  return found != mappings_.end() && found->second.serial == serial;
}

address page_directory::reserve_addresses(std::size_t bytes) {
  auto node = make_node<decltype(ranges_)>();
  address const start = pages_.reserve_addresses(bytes);
  if (start == 0) return 0;
  std::lock_guard const lock{mutex_};
  node.key() = start;
  node.mapped() = {bytes, ++last_serial_};
  ranges_.insert(std::move(node));
  return start;
}

void page_directory::free_addresses(extent range) {
  {
    std::lock_guard const lock{mutex_};
    ranges_.erase(range.start);
  }
  pages_.free_addresses(range);
}

bool page_directory::map(extent at, page_handle page) {
  auto node = make_node<decltype(mappings_)>();
  if (!pages_.map(at, page)) return false;
  std::lock_guard const lock{mutex_};
  auto const& [start, range] = *std::prev(ranges_.upper_bound(at.start));
  node.key() = at.start;
  node.mapped() = {at, ++last_serial_, page, {start, range.bytes}, range.serial};
  mappings_.insert(std::move(node));
  return true;
}

void page_directory::unmap(extent at) {
  pages_.unmap(at);
  std::lock_guard const lock{mutex_};
  mappings_.erase(at.start);
  ++unmappings_;
}

}  // namespace berth::core
