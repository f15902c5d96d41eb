#pragma once

#include "platform/memory_source.hpp"
#include "platform/os/descriptor.hpp"

#include <map>
#include <mutex>

namespace berth::core {

/// Passes a shareable pool's calls on to its pages, and remembers what is mapped where. Thread-safe. It may outlive
/// the pages, but then serves only its own calls.
class page_directory final : public page_source {
 public:
  /// One mapping. Serial numbers start at 1, and are never reused.
  struct entry {
    extent page;
    std::uint64_t serial;
    page_handle handle;
    extent range;
    std::uint64_t range_serial;
  };

  explicit page_directory(page_source& pages) noexcept : pages_(pages) {}

  /// The mappings under a live block, in order.
  std::vector<entry> under(extent part) const;

  bool is_mapped(address start, std::uint64_t serial) const;

  /// Goes up whenever a mapping is removed.
  std::uint64_t unmappings() const noexcept { return unmappings_.load(std::memory_order_acquire); }

  bool is_mirrored() const noexcept override { return true; }
  address reserve_addresses(std::size_t bytes) override;
  void free_addresses(extent range) override;
  bool may_fit(std::size_t bytes, context const& owner) override { return pages_.may_fit(bytes, owner); }
  std::optional<page_handle> create(std::size_t bytes) override { return pages_.create(bytes); }
  void destroy(page_handle page, std::size_t bytes) override { pages_.destroy(page, bytes); }
  bool map(extent at, page_handle page) override;
  void unmap(extent at) override;

 private:
  struct reserved_range {
    std::size_t bytes;
    std::uint64_t serial;
  };

  page_source& pages_;
  std::atomic<std::uint64_t> unmappings_{0};

  // Invariant: each mapping lies in one of the ranges. The lock is never held across a driver call.
  mutable std::mutex mutex_;
  std::map<address, reserved_range> ranges_;
  std::map<address, entry> mappings_;
  std::uint64_t last_serial_ = 0;
};

}  // namespace berth::core
