#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>

namespace berth::core {

/// Decides whether the process can afford more resident host memory, for all pools together. Thread-safe.
class host_memory_budget {
 public:
  /// Memory that is being allocated, and that the kernel's figures may not show yet.
  class claim {
   public:
    /// With `trusts_limit`, the user's limit overrides the estimate of the host's free memory.
    claim(std::size_t bytes, bool trusts_limit);
    claim(claim const&) = delete;
    claim& operator=(claim const&) = delete;
    ~claim();

    bool is_granted() const noexcept { return is_granted_; }

   private:
    host_memory_budget& budget_;
    std::size_t bytes_;
    bool is_granted_;
  };

  static host_memory_budget& get();

  /// Count the pages that the GPU driver allocates itself, which it may not charge to the control group.
  void add_driver_pages(std::size_t bytes) noexcept;
  void remove_driver_pages(std::size_t bytes) noexcept;

 private:
  bool try_claim(std::size_t bytes, bool trusts_limit);
  std::size_t read_available_bytes(bool trusts_limit);

  // Invariant: claimed_bytes_ is the sum over the granted claims that are alive.
  std::mutex mutex_;
  std::size_t claimed_bytes_ = 0, driver_page_bytes_ = 0;
  std::size_t unchecked_bytes_ = 0;           // Granted since the kernel's figures were last read.
  std::size_t base_kernel_bytes_ = SIZE_MAX;  // The control group's kernel memory without the driver's pages.
};

}  // namespace berth::core
