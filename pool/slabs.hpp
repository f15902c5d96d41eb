#pragma once

#include "pool/backing.hpp"

#include <map>

namespace berth::core {

class observer;

/// Blocks cut from driver allocations, which cannot move. Releasing one may hold up other threads.
class slabs final : public backing {
 public:
  slabs(memory_source& source, reservation& reserved, pending_frees const& pending,
        observer const& watcher) noexcept
      : source_(source), reserved_(reserved), pending_(pending), observer_(watcher) {}

  address take(request const& wanted) override;
  address grow(pool_lock& lock, request const& wanted, context const& owner) override;
  region const* region_at(address at) const noexcept override { return slab_at(at); }
  void give(extent block, use last) noexcept override;
  void release(pool_lock& lock, std::size_t keep) override;
  void list_memory(std::vector<extent>& places) const override;
  std::size_t taken_bytes() const noexcept override { return taken_bytes_; }
  std::size_t largest_free_block() const override;
  std::size_t validate(std::vector<extent>& places) const override;

  bool is_empty() const noexcept { return slabs_.empty(); }

  /// In slabs that hold no block.
  std::size_t idle_bytes() const noexcept { return idle_bytes_; }

  /// Takes every slab out of service after a reset.
  void mark_dead() noexcept;
  bool has_dead_blocks() const noexcept { return dead_taken_bytes_ != 0; }

  /// The pool's live bytes, by which new slabs are sized.
  void note_live_bytes(std::size_t bytes) noexcept { live_bytes_ = bytes; }

 private:
  struct slab : region {
    use_list uses;
  };
  using slab_map = std::map<address, slab>;

  slab* slab_at(address at) const noexcept;
  address place_in(slab const& home, extent free, request const& wanted) const;
  std::size_t slab_bytes_for(request const& wanted) const noexcept;
  void add(slab_map::node_type node) noexcept;
  void claim(slab& home, std::size_t bytes) noexcept;

  memory_source& source_;
  reservation& reserved_;
  pending_frees const& pending_;
  observer const& observer_;

  // Invariant: slabs are disjoint, and each address of one is free in its zone's heap, taken or unlisted. The byte
  // counts are the sums over the slabs.
  slab_map slabs_;
  zone_heaps heaps_;
  std::size_t taken_bytes_ = 0, dead_taken_bytes_ = 0, idle_bytes_ = 0, small_slab_bytes_ = 0;
  std::size_t live_bytes_ = 0;
};

}  // namespace berth::core
