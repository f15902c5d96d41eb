#include "pool/block_index.hpp"

#include <algorithm>
#include <utility>

namespace berth::core {

std::vector<block_index::entry> block_index::sorted() const {
  std::vector<entry> all;
  all.reserve(count_);
  std::copy_if(table_.begin(), table_.end(), std::back_inserter(all),
               [](entry const& each) { return each.block.start != 0; });
  std::sort(all.begin(), all.end(), [](entry const& a, entry const& b) { return a.block.start < b.block.start; });
  return all;
}

std::vector<extent> block_index::list_postponed() const {
  std::vector<extent> blocks;
  if (postponed_bytes_ == 0) return blocks;
  for (entry const& candidate : table_) {
    if (candidate.stream == &postponed_tag_) blocks.push_back(candidate.block);
  }
  return blocks;
}

void block_index::resize(std::size_t count) {
  unsigned const bits = floor_log2(count | 3) + 2;
  std::vector<entry> const old = std::exchange(table_, std::vector<entry>(std::size_t{1} << bits));
  bits_ = bits;
  for (entry const& each : old) {
    if (each.block.start != 0) table_[place_of(each.block.start)] = each;
  }
}

}  // namespace berth::core
