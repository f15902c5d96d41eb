#pragma once

#include "pool/block_index.hpp"
#include "pool/direct.hpp"
#include "pool/mapped_pages.hpp"
#include "pool/sharing/page_directory.hpp"
#include "pool/slabs.hpp"

#include <optional>

namespace berth::core {

/// All of one pool's memory. It chooses the backing for new memory, and finds the one that a block came from.
/// Every call needs the pool's lock.
class backings {
 public:
  enum class style {
    automatic,  ///< As the next, but it maps no more pages once a network library or an old NCCL has been loaded.
    pages_or_slabs,  ///< Pages wherever the source has them, and slabs for the rest.
    shareable,       ///< Pages alone, which a directory lists.
    slabs_only,
    direct_only,
  };

  backings(memory_source& source, style how, pending_frees const& pending, observer const& watcher);

  reservation& reserved() noexcept { return reserved_; }
  reservation const& reserved() const noexcept { return reserved_; }

  address take(request const& wanted) {
    address const start = pages_ ? pages_->take(wanted) : 0;
    return start != 0 || slabs_.is_empty() ? start : slabs_.take(wanted);
  }

  /// `names_stream` says that the caller must hold up nobody. `live_bytes` is the pool's.
  address grow(pool_lock& lock, request const& wanted, context const& owner, bool names_stream,
               std::size_t live_bytes);

  /// Null if new memory comes in slabs alone.
  mapped_pages* pages(pool_lock& lock);
  mapped_pages* pages_if_made() noexcept { return pages_ ? &*pages_ : nullptr; }

  /// Null unless the pool is shareable and has made pages.
  std::shared_ptr<page_directory> const& directory() const noexcept { return directory_; }

  /// A block of ordinary host memory, outside the limit.
  address grow_pageable(pool_lock& lock, request const& wanted);
  std::size_t pageable_bytes() const noexcept { return pageable_.taken_bytes(); }

  void give(extent block, use last) noexcept {
    owner_of(block.start).give(block, last);
    blocks_.erase(block.start);
  }

  /// The pool adds each block that it cuts from what it has taken. give() removes it.
  block_index& blocks() noexcept { return blocks_; }

  /// As backing::list_memory.
  std::vector<extent> memory() const;

  region const* region_at(address at) const noexcept;

  /// Releases what can be without holding up any thread, until the pool holds at most `keep`.
  void release_quietly(pool_lock& lock, std::size_t keep);

  /// The same for all idle memory.
  void release(pool_lock& lock, std::size_t keep);

  /// Whether release() could hold up other threads.
  bool has_slabs() const noexcept { return !slabs_.is_empty(); }
  std::size_t idle_slab_bytes() const noexcept { return slabs_.idle_bytes(); }

  /// After a reset.
  void mark_dead() noexcept;

  /// Dead and pageable blocks must not be handed out again, so they stay out of the caches.
  bool has_uncacheable_blocks() const noexcept;
  bool is_uncacheable(address at) const noexcept;

  std::size_t taken_bytes() const noexcept;
  std::size_t largest_free_block() const;

  /// Throws std::logic_error unless each backing's invariant holds. Adds each free extent to `places`.
  void validate(std::vector<extent>& places) const;

 private:
  bool must_keep_mappings() noexcept;

  backing& owner_of(address at) noexcept {
    if (pages_ && pages_->region_at(at) != nullptr) return *pages_;
    if (pageable_bytes() != 0 && pageable_.region_at(at) != nullptr) return pageable_;
    if (style_ == style::direct_only) return direct_;
    return slabs_;
  }

  memory_source& source_;
  style style_;
  pending_frees const& pending_;

  // Invariant: reserved_ counts exactly what pages_, slabs_ and direct_ hold, outside a transfer.
  reservation reserved_;
  std::shared_ptr<page_directory> directory_;
  std::optional<mapped_pages> pages_;
  slabs slabs_;
  direct direct_;
  block_index blocks_;

  std::unique_ptr<memory_source> pageable_source_ = make_pageable_source({"host", true});
  reservation pageable_reserved_;
  direct pageable_{*pageable_source_, pageable_reserved_};
};

}  // namespace berth::core
