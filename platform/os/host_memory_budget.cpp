#include "platform/os/host_memory_budget.hpp"

#include "platform/os/host_limits.hpp"
#include "platform/os/process.hpp"

#include <algorithm>
#include <cassert>

namespace berth::core {
namespace {

/// Reading the kernel's figures takes as long as pinning a small slab, so it is done once for this many bytes.
constexpr std::size_t check_interval_bytes = 8 * MiB;
/// Page tables take up to this share of the memory that they map.
constexpr std::size_t page_table_share = 64;

}  // namespace

host_memory_budget::claim::claim(std::size_t bytes, bool trusts_limit)
    : budget_(get()), bytes_(bytes), is_granted_(budget_.try_claim(bytes, trusts_limit)) {}

host_memory_budget::claim::~claim() {
  if (!is_granted_) return;
  std::lock_guard const lock{budget_.mutex_};
  assert(bytes_ <= budget_.claimed_bytes_);
  budget_.claimed_bytes_ -= bytes_;
}

host_memory_budget& host_memory_budget::get() { return per_process<host_memory_budget>(); }

void host_memory_budget::add_driver_pages(std::size_t bytes) noexcept {
  std::lock_guard const lock{mutex_};
  driver_page_bytes_ += bytes;
}

void host_memory_budget::remove_driver_pages(std::size_t bytes) noexcept {
  std::lock_guard const lock{mutex_};
  assert(bytes <= driver_page_bytes_);
  driver_page_bytes_ -= bytes;
}

bool host_memory_budget::try_claim(std::size_t bytes, bool trusts_limit) {
  std::lock_guard const lock{mutex_};
  if (unchecked_bytes_ + bytes < check_interval_bytes) {
    unchecked_bytes_ += bytes;
  } else {
    std::size_t const total_bytes = claimed_bytes_ + bytes;
    bool const fits =
        total_bytes + total_bytes / page_table_share + check_interval_bytes <= read_available_bytes(trusts_limit);
    unchecked_bytes_ = fits ? 0 : check_interval_bytes;
    if (!fits) return false;
  }
  claimed_bytes_ += bytes;
  return true;
}

/// Where the driver does charge its pages to the control group, they show as growth of the group's kernel memory.
std::size_t host_memory_budget::read_available_bytes(bool trusts_limit) {
  control_group const group = read_control_group();
  base_kernel_bytes_ =
      driver_page_bytes_ == 0 ? group.kernel_bytes : std::min(base_kernel_bytes_, group.kernel_bytes);
  std::size_t const uncharged_bytes =
      driver_page_bytes_ - std::min(driver_page_bytes_, group.kernel_bytes - base_kernel_bytes_);
  return std::min(group.available_bytes - std::min(group.available_bytes, uncharged_bytes),
                  trusts_limit ? host_memory_total() : host_memory_available());
}

}  // namespace berth::core
