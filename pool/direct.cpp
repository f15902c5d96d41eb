#include "pool/direct.hpp"

namespace berth::core {

address direct::grow(pool_lock& lock, request const& wanted, context const& owner) {
  std::size_t const bytes = wanted.bytes + (wanted.alignment > granule ? wanted.alignment : 0);
  auto const block_in = [&wanted](address start) {
    return wanted.alignment > granule ? round_up(start, wanted.alignment) : start;
  };
  auto node = make_node<decltype(taken_)>();
  address const start = allocate_fresh(lock, reserved_, source_, bytes, owner,
                                       [&](extent fresh) { return taken_.count(block_in(fresh.start)) != 0; });
  if (start == 0) return 0;
  node.key() = block_in(start);
  node.mapped() = {{start, bytes}, zone::large, wanted.bytes, owner};
  taken_.insert(std::move(node));
  taken_bytes_ += wanted.bytes;
  return block_in(start);
}

region const* direct::region_at(address at) const noexcept {
  auto const after = taken_.upper_bound(at);
  if (after == taken_.begin()) return nullptr;
  region const& found = std::prev(after)->second;
  return found.span.contains(at) ? &found : nullptr;
}

void direct::give(extent block, use /*last*/) noexcept {
  auto node = taken_.extract(block.start);
  if (node.empty()) return;
  taken_bytes_ -= node.mapped().taken_bytes;
  returned_.insert(std::move(node));
}

void direct::release(pool_lock& lock, std::size_t /*keep*/) {
  while (!returned_.empty()) {
    auto node = returned_.extract(returned_.begin());
    region const& leaving = node.mapped();
    try {
      reservation::transfer const returning{reserved_, lock};
      source_.release(leaving.span, leaving.owner, true);
    } catch (...) {
      returned_.insert(std::move(node));
      throw;
    }
    reserved_.count_driver_calls(1);
    reserved_.give_back(leaving.span.bytes);
  }
}

void direct::list_memory(std::vector<extent>& places) const {
  for (auto const& each : taken_) places.push_back(each.second.span);
  for (auto const& entry : returned_) places.push_back(entry.second.span);
}

std::size_t direct::validate(std::vector<extent>& /*places*/) const {
  std::size_t bytes = 0;
  std::size_t taken = 0;
  for (auto const& entry : returned_) bytes += entry.second.span.bytes;
  for (auto const& [start, each] : taken_) {
    bytes += each.span.bytes;
    taken += each.taken_bytes;
  }
  require_invariant(taken == taken_bytes_, "the direct allocations add up");
  return bytes;
}

}  // namespace berth::core
