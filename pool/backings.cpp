#include "pool/backings.hpp"

#include "platform/cuda/virtual_memory.hpp"
#include "platform/nccl.hpp"
#include "platform/os/libraries.hpp"

namespace berth::core {

namespace {

/// Below this much live memory, what slabs waste is little beside the host's.
constexpr std::size_t crowded_bytes = 512 * MiB;

}  // namespace

backings::backings(memory_source& source, style how, pending_frees const& pending, observer const& watcher)
    : source_(source),
      style_(how),
      pending_(pending),
      slabs_(source, reserved_, pending, watcher),
      direct_(source, reserved_) {}

address backings::grow(pool_lock& lock, request const& wanted, context const& owner, bool names_stream,
                       std::size_t live_bytes) {
  if (style_ == style::direct_only) return direct_.grow(lock, wanted, owner);
  if (style_ == style::shareable && owner.handle != nullptr) {
    mapped_pages* const mapped = pages(lock);
    if (mapped == nullptr) throw_cannot_share();
    return mapped->grow(lock, wanted, owner);
  }
  // Pinned slabs come three times as fast as pinned pages. But making one holds up other threads for a moment, and
  // many live blocks scatter over them, which matters most under a limit.
  bool const is_crowded = live_bytes >= std::max(crowded_bytes, 4 * wanted.bytes);
  bool const is_host = source_.traits().is_host_accessible;
  bool const wants_pages = !is_host || names_stream || is_crowded || reserved_.limit() != unlimited;
  if (mapped_pages* const mapped = wants_pages ? pages(lock) : nullptr) {
    address const start = mapped->grow(lock, wanted, owner);
    if (start != 0 || !wanted.is_frugal) return start;
  }
  // Where whole pages do not fit, a slab of the exact size still may.
  slabs_.note_live_bytes(live_bytes);
  return slabs_.grow(lock, wanted, owner);
}

mapped_pages* backings::pages(pool_lock& lock) {
  if (style_ == style::slabs_only || style_ == style::direct_only || must_keep_mappings()) return nullptr;
  if (style_ == style::automatic && !source_.traits().is_host_accessible && has_nccl()) {
    unlocked const asking{lock};
    if (nccl_needs_slabs()) return nullptr;
  }
  if (pages_) return pages_if_made();
  page_source* found = nullptr;
  {
    unlocked const asking{lock};
    found = source_.pages();
  }
  if (found == nullptr || pages_) return pages_if_made();
  if (style_ == style::shareable) found = (directory_ = std::make_shared<page_directory>(*found)).get();
  return &pages_.emplace(*found, source_.traits().is_host_accessible, reserved_, pending_);
}

/// Says whether a library may hold registrations by address, so that no address may get another page.
bool backings::must_keep_mappings() noexcept { return style_ == style::automatic && has_network_library(); }

address backings::grow_pageable(pool_lock& lock, request const& wanted) { return pageable_.grow(lock, wanted, {}); }

region const* backings::region_at(address at) const noexcept {
  return const_cast<backings&>(*this).owner_of(at).region_at(at);
}

std::vector<extent> backings::memory() const {
  std::vector<extent> places;
  if (pages_) pages_->list_memory(places);
  slabs_.list_memory(places);
  direct_.list_memory(places);
  return places;
}

void backings::release_quietly(pool_lock& lock, std::size_t keep) {
  pageable_.release(lock, 0);
  mapped_pages* const mapped = pages_if_made();
  if (mapped == nullptr) return;
  if (must_keep_mappings()) mapped->keep_ranges();
  mapped->release(lock, keep);
}

void backings::release(pool_lock& lock, std::size_t keep) {
  release_quietly(lock, keep);
  slabs_.release(lock, keep);
  direct_.release(lock, keep);
}

void backings::mark_dead() noexcept {
  if (pages_) pages_->mark_dead();
  slabs_.mark_dead();
}

bool backings::has_uncacheable_blocks() const noexcept {
  return (pages_ && pages_->has_dead_blocks()) || slabs_.has_dead_blocks() || pageable_bytes() != 0;
}

bool backings::is_uncacheable(address at) const noexcept {
  region const* home = region_at(at);
  return home != nullptr && (home->is_dead || pageable_.region_at(at) != nullptr);
}

std::size_t backings::taken_bytes() const noexcept {
  return (pages_ ? pages_->taken_bytes() : 0) + slabs_.taken_bytes() + direct_.taken_bytes() + pageable_bytes();
}

std::size_t backings::largest_free_block() const {
  return std::max(pages_ ? pages_->largest_free_block() : 0, slabs_.largest_free_block());
}

void backings::validate(std::vector<extent>& places) const {
  std::size_t const held =
      (pages_ ? pages_->validate(places) : 0) + slabs_.validate(places) + direct_.validate(places);
  require_invariant(held == reserved_.bytes(), "each reserved byte is in a page, a slab or a direct allocation");
}

}  // namespace berth::core
