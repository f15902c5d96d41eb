#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace berth::core {

/// Counts live blocks: a pool's, or the change that one thread has made since it last reported.
class usage {
 public:
  void count_allocation(std::size_t requested, std::size_t used) noexcept {
    requested_.add(requested);
    used_.add(used);
    ++allocations_;
  }

  void count_free(std::size_t requested, std::size_t used) noexcept {
    requested_.now -= static_cast<std::int64_t>(requested);
    used_.now -= static_cast<std::int64_t>(used);
    ++frees_;
  }

  /// Adds `changes`, as if they had all happened now, and empties it.
  void absorb(usage& changes) noexcept {
    if (changes.allocations_ + changes.frees_ == 0) return;
    requested_.absorb(changes.requested_);
    used_.absorb(changes.used_);
    allocations_ += changes.allocations_;
    frees_ += changes.frees_;
    changes = {};
  }

  void reset_peaks() noexcept {
    requested_.peak = requested_.now;
    used_.peak = used_.now;
  }

  bool has_shrunk() const noexcept { return used_.now < 0; }
  std::size_t requested_bytes() const noexcept { return at_least_zero(requested_.now); }
  std::size_t peak_requested_bytes() const noexcept { return at_least_zero(requested_.peak); }
  std::size_t used_bytes() const noexcept { return at_least_zero(used_.now); }
  std::size_t peak_used_bytes() const noexcept { return at_least_zero(used_.peak); }
  std::uint64_t allocations() const noexcept { return allocations_; }
  std::uint64_t frees() const noexcept { return frees_; }

 private:
  /// Signed, since a thread may free what another has allocated and not yet reported. Invariant: now <= peak.
  struct gauge {
    std::int64_t now = 0, peak = 0;

    void add(std::size_t bytes) noexcept {
      now += static_cast<std::int64_t>(bytes);
      peak = std::max(peak, now);
    }
    void absorb(gauge const& change) noexcept {
      peak = std::max(peak, now + change.peak);
      now += change.now;
    }
  };

  static std::size_t at_least_zero(std::int64_t bytes) noexcept {
    return bytes > 0 ? static_cast<std::size_t>(bytes) : 0;
  }

  gauge requested_, used_;
  std::uint64_t allocations_ = 0, frees_ = 0;
};

}  // namespace berth::core
