#pragma once

#include "platform/bytes.hpp"

#include <cstddef>
#include <string>

// How much more this process can touch before the kernel kills something. `root` holds proc/ and sys/.

namespace berth::core {

std::size_t host_memory_total() noexcept;

/// An estimate: what Linux calls available, and what ZFS would give up of its cache, which Linux leaves out.
std::size_t host_memory_available(std::string const& root = "");

/// The tightest figures of this process's control group and those above it. Each is max_bytes without a limit.
struct control_group {
  std::size_t limit = max_bytes;
  std::size_t available_bytes = max_bytes;
  /// What the group with the fewest available bytes is charged beyond its processes' own pages and files.
  std::size_t kernel_bytes = 0;
};
control_group read_control_group(std::string const& root = "");

/// What is left of RLIMIT_AS, or max_bytes if there is no limit.
std::size_t get_available_address_bytes();

}  // namespace berth::core
