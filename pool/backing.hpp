#pragma once

#include "platform/memory_source.hpp"
#include "pool/address_heap.hpp"
#include "pool/pool_lock.hpp"
#include "pool/use_list.hpp"

#include <algorithm>
#include <array>
#include <exception>
#include <utility>

namespace berth::core {

/// Blocks of different zones never share a page or slab, so that a small survivor cannot keep a large one.
/// The exceptions are the room that reserve() has made, and a request that would otherwise fail.
enum class zone { small, large, room };

struct request {
  std::size_t bytes;  ///< After rounding.
  std::size_t alignment;
  /// The stream that may follow its own unfinished uses, or zero for a block that no work may be using.
  std::uint64_t stream = 0;
  bool is_for_room = false;
  /// Memory is short: take nothing from the driver that can be done without.
  bool is_frugal = false;

  zone home() const noexcept {
    return is_for_room ? zone::room : bytes <= largest_small_block ? zone::small : zone::large;
  }
};

/// A stretch of addresses within which blocks may lie anywhere: a slab, or a range that pages are mapped into.
struct region {
  extent span;
  zone kind = zone::small;
  std::size_t taken_bytes = 0;
  context owner;  ///< Of a driver allocation.
  /// It predates a reset, and serves no new block. It keeps its addresses until the old ones have come back.
  bool is_dead = false;
  /// Freed, but not in the heap, because the host had no memory to record them.
  std::size_t unlisted_bytes = 0;
};

/// One heap for each zone.
class zone_heaps {
 public:
  address_heap& operator[](zone which) noexcept { return heaps_[static_cast<std::size_t>(which)]; }
  auto begin() const noexcept { return heaps_.begin(); }
  auto end() const noexcept { return heaps_.end(); }

  /// As address_heap::take, from the request's own zone, or else from the room.
  template <class Place>
  address_heap::placement take(request const& wanted, Place place) {
    auto found = (*this)[wanted.home()].take(wanted.bytes, place);
    if (found.start != 0 || wanted.is_for_room) return found;
    found = (*this)[zone::room].take(wanted.bytes, place);
    if (found.start == 0 && wanted.is_frugal) found = (*this)[zone::large].take(wanted.bytes, place);
    return found;
  }

  /// If the host has no memory to record the addresses, they serve no block until their region is removed.
  void give(extent freed, region& home) noexcept {
    if (!succeeds([&] { (*this)[home.kind].give(freed, home); })) home.unlisted_bytes += freed.bytes;
  }

  /// Requires that no address of `home` is taken.
  void remove_region(region& home) noexcept {
    if (std::exchange(home.unlisted_bytes, 0) == 0) {
      (*this)[home.kind].take_at(home.span, home);
    } else {
      (*this)[home.kind].remove_region(home);
    }
  }

 private:
  std::array<address_heap, 3> heaps_;
};

/// What a pool holds of the driver's memory, against its limit.
class reservation {
 public:
  /// Lets go of the lock for some driver calls that take or give back memory.
  class transfer {
   public:
    transfer(reservation& owner, pool_lock& lock) noexcept
        : visible_(owner.all_transfers_), count_(owner.transfers_), unlocked_(lock) {}

   private:
    struct counted {
      explicit counted(unsigned& total) noexcept : total(total) { ++total; }
      counted(counted const&) = delete;
      counted& operator=(counted const&) = delete;
      ~counted() { --total; }
      unsigned& total;
    };

    driver_transfers::scope visible_;
    counted count_;
    unlocked unlocked_;
  };

  std::size_t limit() const noexcept { return limit_; }
  void set_limit(std::size_t bytes) noexcept { limit_ = bytes; }
  std::size_t bytes() const noexcept { return bytes_; }
  std::size_t peak_bytes() const noexcept { return peak_bytes_; }
  void reset_peak() noexcept { peak_bytes_ = bytes_; }
  std::uint64_t driver_calls() const noexcept { return driver_calls_; }
  void count_driver_calls(std::size_t calls) noexcept { driver_calls_ += calls; }
  bool is_in_transfer() const noexcept { return transfers_ != 0; }

  /// How much more the limit allows.
  std::size_t room() const noexcept { return limit_ - std::min(limit_, bytes_ + promised_bytes_ - dead_bytes_); }

  /// Sets room aside while the driver is asked, and then counts what it gave.
  void promise(std::size_t bytes) noexcept {
    assert(bytes <= room());
    promised_bytes_ += bytes;
  }
  void fulfil(std::size_t promised, std::size_t obtained) noexcept {
    assert(obtained <= promised && promised <= promised_bytes_);
    promised_bytes_ -= promised;
    regain(obtained);
  }

  /// Counts memory that was promised nothing, as nothing else could grow meanwhile.
  void regain(std::size_t bytes) noexcept {
    bytes_ += bytes;
    peak_bytes_ = std::max(peak_bytes_, bytes_);
  }

  /// Memory that a reset has taken no longer counts towards the limit.
  void write_off(std::size_t bytes) noexcept { dead_bytes_ += bytes; }

  void give_back(std::size_t bytes, bool was_written_off = false) noexcept {
    assert(bytes <= bytes_);
    bytes_ -= bytes;
    dead_bytes_ -= was_written_off ? bytes : 0;
  }

 private:
  // Invariant: dead_bytes_ <= bytes_ <= peak_bytes_.
  std::size_t limit_ = unlimited, bytes_ = 0, peak_bytes_ = 0, promised_bytes_ = 0, dead_bytes_ = 0;
  std::uint64_t driver_calls_ = 0;
  unsigned transfers_ = 0;
  driver_transfers& all_transfers_ = per_process<driver_transfers>();
};

/// The memory behind a pool's addresses. A block is *taken* from the time that take() or grow() gives it until
/// give() gets it back, whole or in parts. Every call needs the pool's lock.
class backing {
 public:
  virtual ~backing() = default;

  /// A block from what is there, with no driver call, or zero.
  virtual address take(request const& wanted) = 0;

  /// A block with the driver's help, or zero if the limit or the driver refuses. Waits for no device.
  virtual address grow(pool_lock& lock, request const& wanted, context const& owner) = 0;

  /// Null if the address is not of this backing.
  virtual region const* region_at(address at) const noexcept = 0;

  /// `last` is the work that may still be using the block.
  virtual void give(extent block, use last) noexcept = 0;

  /// Gives the driver memory that no block and no unfinished use has, until the pool holds at most `keep`.
  virtual void release(pool_lock& lock, std::size_t keep) = 0;

  /// Adds each page or allocation that it holds of the driver's, at the address where it was last of use.
  virtual void list_memory(std::vector<extent>& places) const = 0;

  virtual std::size_t taken_bytes() const noexcept = 0;
  virtual std::size_t largest_free_block() const = 0;

  /// Throws std::logic_error unless the invariant holds. Adds each free extent to `places`, and gives the bytes
  /// that it holds of the driver's.
  virtual std::size_t validate(std::vector<extent>& places) const = 0;
};

/// Gives what `work` throws, so that the caller can first put its records right.
template <class Work>
std::exception_ptr failure_of(Work work) noexcept {
  try {
    work();
    return nullptr;
  } catch (std::exception const&) {
    return std::current_exception();
  }
}

/// One driver allocation at addresses for which is_known(extent) is false, or zero. After a reset the driver gives
/// out addresses again that old owners still hold, and their frees could not be told from the new owners'.
template <class IsKnown>
address allocate_fresh(pool_lock& lock, reservation& reserved, memory_source& source, std::size_t bytes,
                       context const& owner, IsKnown is_known) {
  if (bytes > reserved.room()) return 0;
  reserved.promise(bytes);
  std::vector<address> passed_over;
  address start = 0;
  std::exception_ptr failure;
  try {
    do {
      if (start != 0) passed_over.push_back(start);
      start = 0;
      reserved.count_driver_calls(1);
      reservation::transfer const asking{reserved, lock};
      start = source.allocate(bytes, owner);
    } while (start != 0 && is_known(extent{start, bytes}));
  } catch (std::exception const&) {
    failure = std::current_exception();
  }
  auto const release = [&](address unused) {
    reservation::transfer const returning{reserved, lock};
    succeeds([&] { source.release({unused, bytes}, owner, false); });
  };
  if (failure && start != 0) release(std::exchange(start, 0));
  std::ranges::for_each(passed_over, release);
  reserved.fulfil(bytes, start != 0 ? bytes : 0);
  if (failure) std::rethrow_exception(failure);
  return start;
}

}  // namespace berth::core
