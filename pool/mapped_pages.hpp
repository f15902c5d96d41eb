#pragma once

#include "pool/backing.hpp"

#include <atomic>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <span>

namespace berth::core {

/// Addresses and pages apart. Blocks get addresses by best fit. Where those have no page, one is made while the
/// pool is small for its peak. Past that an idle page is mapped there, and stays mapped at its old addresses too.
/// It serves one address at a time, so a job that comes round again finds its mappings in place.
///
/// A mapping is never replaced for a block's sake, since queued work may be using it. The block goes elsewhere.
class mapped_pages final : public backing {
 public:
  mapped_pages(page_source& source, bool is_host, reservation& reserved, pending_frees const& pending) noexcept
      : source_(source), is_host_(is_host), reserved_(reserved), pending_(pending) {}

  address take(request const& wanted) override;
  address grow(pool_lock& lock, request const& wanted, context const& owner) override;
  region const* region_at(address at) const noexcept override { return range_at(at); }
  void give(extent block, use last) noexcept override;
  void release(pool_lock& lock, std::size_t keep) override;
  void list_memory(std::vector<extent>& places) const override;
  std::size_t taken_bytes() const noexcept override { return taken_bytes_; }
  std::size_t largest_free_block() const override;
  std::size_t validate(std::vector<extent>& places) const override;

  /// Takes every range out of service after a reset. The pages outlive it, and go on to serve new ranges.
  void mark_dead() noexcept;
  bool has_dead_blocks() const noexcept;

  /// From now on it frees no range, so that the driver cannot put other memory at addresses that had pages.
  void keep_ranges() noexcept { keeps_ranges_ = true; }

  // Growing a live block, in mapped_pages_growth.cpp. Its *headroom* is the unmapped addresses kept after its end.

  enum class growth { done, blocked, short_of_memory };

  /// The stream in whose order a block moves.
  struct mover {
    std::function<void(address to, extent from)> copy;  ///< Called without the lock.
    std::function<use()> work_so_far;                   ///< Must not throw.
  };

  /// How many addresses to reserve before they are needed. Under RLIMIT_AS it falls to zero once the ranges of all
  /// pools have a quarter of what the rest of the process leaves.
  static std::size_t get_max_speculative_bytes();

  std::size_t headroom_after(address end) const noexcept;

  /// Adds `more.bytes` to the end of a block.
  growth extend(pool_lock& lock, extent block, request const& more, context const& owner);

  /// A larger block with the pages and contents of `old`, which is given back and may be empty. It can then be
  /// extended to `min_address_bytes`, and to `address_bytes` if address space allows. Zero, with `old` whole, if
  /// memory is short.
  address move(pool_lock& lock, extent old, request wanted, std::size_t min_address_bytes,
               std::size_t address_bytes, context const& owner, mover const& stream);

  // Suspending, in mapped_pages_sleep.cpp. One thread calls these, in this order. Others may give blocks back.

  void refuse_blocks() noexcept { state_ = state::refusing; }
  /// Requires that no work is running and no transfer is under way. Gives the addresses that have pages.
  std::vector<extent> fall_asleep(pool_lock& lock);
  void put_away(pool_lock& lock, extent served);
  /// Gets memory for every page that is away and has a block, or for none. Gives the addresses to bring back.
  std::optional<std::vector<extent>> refill(pool_lock& lock, context const& owner);
  bool bring_back(pool_lock& lock, extent served);
  void wake() noexcept;

  /// For a pool that is closed while it sleeps.
  void discard_sleeping(pool_lock& lock);

 private:
  /// A mapping costs the same whatever its size, but a block keeps all of each page that it touches.
  static constexpr std::size_t large_page = 16 * MiB;

  enum class state { awake, refusing, asleep };

  struct page {
    std::size_t taken_bytes = 0;
    address serves = 0;         ///< Where it is in use, while it has taken bytes.
    std::uint64_t seen_in = 0;  ///< The last search that met it.
    use_list uses{};
    page_source::page_handle handle = 0;
    std::size_t bytes = 0;
    std::size_t mappings = 0;
    bool is_away = false;                  ///< Asleep, and unmapped. Its slot still points to it.
    bool has_memory = true;                ///< False only while it is away, or about to be removed.
    bool has_failed_to_map = false;        ///< It keeps its mappings, but gets no more.
    std::atomic<bool> was_mapped = false;  ///< Read and written without the pool's lock.

    bool is_idle() const noexcept { return taken_bytes == 0; }
    /// Keeps every other thread off an idle page.
    void withhold() noexcept { taken_bytes = 1, serves = 0; }
  };

  /// One page's worth of a range.
  struct slot {
    page* mapped = nullptr;
    std::uint64_t last_use = 0;  ///< The epoch of the last free here that work may outlast.
  };

  struct range : region {
    unsigned page_shift = 0;
    std::vector<slot> slots;  ///< As far as any has been used.
    std::size_t mappings = 0;

    std::size_t page_bytes() const noexcept { return std::size_t{1} << page_shift; }
    std::size_t index_of(address at) const noexcept { return (at - span.start) >> page_shift; }
    address start_of(std::size_t index) const noexcept { return span.start + (index << page_shift); }
    /// The part of a slot that a block covers, as offsets into the slot.
    std::pair<std::size_t, std::size_t> part_of(std::size_t index, extent block) const noexcept {
      address const start = start_of(index);
      return {std::max(block.start, start) - start, std::min(block.end() - start, page_bytes())};
    }
  };

  struct mapping {
    range* home;
    std::size_t index;
    page* mapped;  ///< Null while that is yet to be made.
  };

  // Placing blocks, in mapped_pages.cpp.
  range* range_at(address at) const noexcept;
  template <bool MayMap>
  address find_window(range const& home, extent free, request const& wanted);
  bool back(pool_lock& lock, range& home, extent block, request const& wanted, context const& owner);
  static std::vector<mapping> prepare_claim(range& home, extent block);
  void claim(range& home, extent block, std::vector<mapping>* missing) noexcept;
  void unclaim(range& home, extent block, use last) noexcept;

  // Making, moving and releasing pages, in mapped_pages_driver.cpp.
  bool add_range(pool_lock& lock, request const& wanted);
  bool map_page(mapping const& target, bool& has_failed);
  bool choose_pages(std::vector<mapping>& missing, extent block, request const& wanted);
  bool map_all(pool_lock& lock, std::vector<mapping>& missing, extent block, context const& owner);
  void drop_spare_mappings(pool_lock& lock);
  void unmap_all(pool_lock& lock, std::span<mapping const> leaving);
  void destroy_pages(pool_lock& lock, std::span<page*> leaving);
  void free_empty_ranges(pool_lock& lock);

  std::pair<extent, range*> take_unmapped(pool_lock& lock, std::size_t bytes);
  bool can_share_pages(extent block, range const& target) const noexcept;
  bool unmap_headroom(pool_lock& lock, range& home, extent headroom) noexcept;

  page* page_serving(address at) const noexcept;
  void give_up_memory(pool_lock& lock, page& unmapped);
  void forget_idle_pages() noexcept;

  page_source& source_;
  bool is_host_;
  reservation& reserved_;
  pending_frees const& pending_;

  // Invariant: each address of a range is free in its zone's heap, taken, headroom or unlisted. Each taken address
  // lies in a slot whose page serves that slot and no other, and counts in that page's taken_bytes. While the
  // driver is at work on a slot, it points to in_transfer_.
  std::vector<std::unique_ptr<range>> ranges_;
  zone_heaps heaps_;
  std::list<page> pages_;
  std::map<address, std::size_t> headroom_;  // By the end of the block. Inserting a node cannot fail.
  state state_ = state::awake;
  bool keeps_ranges_ = false;
  page in_transfer_{.taken_bytes = 1};
  std::size_t taken_bytes_ = 0, peak_taken_bytes_ = 0, mappings_ = 0;
  std::uint64_t searches_ = 0;
  static inline std::atomic<std::size_t> all_range_bytes_{0};  // The sum over every instance.
};

}  // namespace berth::core
