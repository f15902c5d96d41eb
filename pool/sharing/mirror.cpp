#include "pool/sharing/mirror.hpp"

#include "platform/cuda/peers.hpp"

#include <algorithm>
#include <cerrno>

namespace berth::core {
namespace {

std::unique_ptr<page_source> pages_of_gpu(std::array<char, 16> const& uuid) {
  for (int device = 0; device < driver().devices; ++device) {
    if (device_uuid(device) != uuid) continue;
    if (auto pages = make_device_pages(device, devices_reaching(device), sharing::on)) return pages;
    throw_cannot_share();
  }
  throw std::invalid_argument{
      "berth: cannot receive a block: its GPU is hidden from this process. Check CUDA_VISIBLE_DEVICES."};
}

bool lies_within(protocol::frame const& part, std::size_t range_bytes) noexcept {
  return part.offset <= range_bytes && part.bytes <= range_bytes - part.offset;
}

}  // namespace

void reject_frame(char const* problem) { throw_system_error(EBADMSG, std::string{"receive a block: "} + problem); }

mirror::mirror(protocol::frame const& opening)
    : device_pages_(opening.is_host != 0 ? nullptr : pages_of_gpu(opening.gpu)),
      pages_(opening.is_host != 0 ? shared_host_pages() : *device_pages_) {}

mirror::~mirror() {
  succeeds([this] { keep_only({}); });
}

void mirror::add(protocol::frame const& delivery, std::vector<descriptor> const& pages) {
  range& home = range_for(delivery);
  if (!lies_within(delivery, home.span.bytes) || delivery.offset % home.page_bytes != 0 ||
      delivery.bytes != pages.size() * home.page_bytes) {
    reject_frame("its pages are not those that the message describes");
  }
  std::uint64_t offset = delivery.offset;
  for (descriptor const& each : pages) {
    if (home.deliveries.count(offset) != 0) unmap(home, offset);
    map_imported(pages_, {home.span.start + offset, home.page_bytes}, each);
    home.deliveries[offset] = delivery.delivery;
    offset += home.page_bytes;
  }
}

extent mirror::find(protocol::frame const& block) const {
  if ((block.is_host != 0) != (device_pages_ == nullptr)) reject_frame("its kind of memory is not its channel's");
  auto const found = ranges_.find(block.range);
  bool is_mapped = found != ranges_.end() && lies_within(block, found->second.span.bytes);
  if (is_mapped) {
    range const& home = found->second;
    std::uint64_t next = block.offset / home.page_bytes * home.page_bytes;
    for (auto each = home.deliveries.find(next);
         each != home.deliveries.end() && each->first == next && next < block.offset + block.bytes; ++each) {
      next += home.page_bytes;
    }
    is_mapped = next >= block.offset + block.bytes;
  }
  if (!is_mapped) reject_frame("its pages have not reached this process");
  return {found->second.span.start + block.offset, block.bytes};
}

void mirror::remove(protocol::unmapped_note const& note) {
  auto const found = ranges_.find(note.range);
  if (found == ranges_.end()) return;
  auto const page = found->second.deliveries.find(note.offset);
  if (page == found->second.deliveries.end() || page->second != note.delivery) return;
  unmap(found->second, note.offset);
  free_if_empty(found);
}

void mirror::remove(protocol::frame const& delivery) {
  auto const found = ranges_.find(delivery.range);
  if (found == ranges_.end()) return;
  auto& deliveries = found->second.deliveries;
  for (auto each = deliveries.lower_bound(delivery.offset);
       each != deliveries.end() && each->first - delivery.offset < delivery.bytes;) {
    succeeds([&, offset = each++->first] { unmap(found->second, offset); });
  }
}

void mirror::keep_only(std::vector<extent> blocks) {
  std::sort(blocks.begin(), blocks.end(), [](extent const& a, extent const& b) { return a.start < b.start; });
  for (auto entry = ranges_.begin(); entry != ranges_.end(); entry = free_if_empty(entry)) {
    range& home = entry->second;
    auto block = blocks.begin();
    for (auto each = home.deliveries.begin(); each != home.deliveries.end();) {
      std::uint64_t const offset = each++->first;
      extent const page{home.span.start + offset, home.page_bytes};
      while (block != blocks.end() && block->end() <= page.start) ++block;
      if (block == blocks.end() || !block->overlaps(page)) unmap(home, offset);
    }
  }
}

mirror::range& mirror::range_for(protocol::frame const& delivery) {
  if (auto const known = ranges_.find(delivery.range); known != ranges_.end()) return known->second;
  if (delivery.page_bytes == 0 || delivery.page_bytes % page_source::smallest_page != 0 ||
      delivery.range_bytes < delivery.page_bytes || delivery.range_bytes % delivery.page_bytes != 0 ||
      delivery.range_bytes > max_bytes) {
    reject_frame("the message describes no range of pages");
  }
  extent const span{pages_.reserve_addresses(delivery.range_bytes), delivery.range_bytes};
  if (span.start == 0) throw std::bad_alloc{};
  return ranges_[delivery.range] = {span, delivery.page_bytes, {}};
}

void mirror::unmap(range& home, std::uint64_t offset) {
  home.deliveries.erase(offset);
  pages_.unmap({home.span.start + offset, home.page_bytes});
}

/// Gives the next range.
mirror::range_map::iterator mirror::free_if_empty(range_map::iterator entry) {
  if (!entry->second.deliveries.empty()) return std::next(entry);
  pages_.free_addresses(entry->second.span);
  return ranges_.erase(entry);
}

}  // namespace berth::core
