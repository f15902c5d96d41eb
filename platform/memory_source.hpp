#pragma once

#include "platform/bytes.hpp"
#include "platform/cuda/device_fence.hpp"

#include <memory>
#include <optional>
#include <vector>

// Where a pool's memory comes from. Any call may reach a driver, and so needs the pool unlocked, unless it is
// marked noexcept. Lack of memory is a return value; other failures throw.

namespace berth::core {

/// Physical pages, and addresses to map them at. No call here waits for a device or holds up other threads.
class page_source {
 public:
  using page_handle = unsigned long long;

  virtual ~page_source() = default;

  /// The size of the smallest page.
  static constexpr std::size_t smallest_page = 2 * MiB;

  /// Whether other processes reserve as many addresses as this one does.
  virtual bool is_mirrored() const noexcept { return false; }

  virtual address reserve_addresses(std::size_t bytes) = 0;
  virtual void free_addresses(extent range) = 0;

  /// False if that many bytes of new pages are sure not to fit. Throws if the context is dead.
  virtual bool may_fit(std::size_t bytes, context const& owner) = 0;

  virtual std::optional<page_handle> create(std::size_t bytes) = 0;
  virtual void destroy(page_handle page, std::size_t bytes) = 0;

  /// Maps a page and opens it to its users, or else changes nothing. Calls of this and unmap() for one page must
  /// not overlap.
  virtual bool map(extent at, page_handle page) = 0;
  /// Requires that no work uses these addresses.
  virtual void unmap(extent at) = 0;
};

/// Whether pages can be exported to another process.
enum class sharing { off, on };

/// What a source is like. It never changes.
struct source_traits {
  char const* name;  ///< As in traces and messages.
  bool is_host_accessible;
  int device = -1;                 ///< Negative where the memory belongs to no one device.
  bool is_shared_by_fork = false;  ///< A forked child sees the same pages, and not a copy.
};

class memory_source {
 public:
  explicit memory_source(source_traits const& traits) noexcept : traits_(traits) {}
  virtual ~memory_source() = default;

  source_traits const& traits() const noexcept { return traits_; }

  /// No request for more can ever succeed.
  virtual std::size_t capacity() = 0;

  /// Whether CUDA streams work on this memory.
  virtual bool uses_cuda() { return false; }

  /// Whether any device works on it beside the host. If not, wait() returns at once.
  virtual bool has_device_work() { return uses_cuda(); }

  /// The context in which to allocate, which is started if need be.
  virtual context attach() { return {}; }

  /// Null if this memory comes in slabs alone.
  virtual page_source* pages() { return nullptr; }

  /// One driver allocation, aligned to a granule, or zero.
  virtual address allocate(std::size_t bytes, context const& owner) = 0;

  /// May hold up other threads until the device is idle. If the slab `may_be_in_use`, waits for that work first.
  virtual void release(extent slab, context const& owner, bool may_be_in_use) = 0;

  /// Waits for all work that may use this memory. Says whether that held up other threads.
  virtual bool wait(device_fence::caller /*who*/) { return false; }

  /// Makes later waits quiet. It may itself wait, once in a process. Starts no context.
  virtual void prepare_to_wait() {}

  virtual fence_outlook outlook() const { return {}; }

  /// Lets in the GPUs that have come into use since the memory was allocated.
  virtual void admit_peers() {}

  /// Blocks from this size up need refresh() before each new owner gets them.
  virtual std::size_t refresh_from() const noexcept { return unlimited; }
  virtual void refresh(extent /*block*/, context const& /*owner*/) {}

  /// A limit that the user has set overrides the estimate of the host's free memory.
  void trust_limit(bool trusts) noexcept { trusts_limit_ = trusts; }

 protected:
  bool trusts_limit() const noexcept { return trusts_limit_; }

 private:
  source_traits traits_;
  std::atomic<bool> trusts_limit_{false};
};

/// One GPU's memory or, for a negative `device`, slabs from whichever is current.
/// Without `peers`, every GPU that can reach it may use it.
std::unique_ptr<memory_source> make_device_source(int device, std::optional<std::vector<int>> const& peers,
                                                  sharing mode);

struct pinning {
  bool huge_pages = false;
  sharing mode = sharing::off;
  std::optional<int> numa_node;
  /// The GPU to be near. If negative, the one that the thread which makes the pool grow is using.
  int device = -1;
};

// Without a GPU, these two give pageable memory.
std::unique_ptr<memory_source> make_pinned_source(pinning const& how);
std::unique_ptr<memory_source> make_managed_source(bool is_pooled);

/// Ordinary host memory, which no device works on.
std::unique_ptr<memory_source> make_pageable_source(source_traits const& traits);

}  // namespace berth::core
