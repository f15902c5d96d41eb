#pragma once

#include "platform/bytes.hpp"

namespace berth::core {

/// Private pages that have not been touched, or zero.
address map_pages(std::size_t bytes) noexcept;

/// Pages that are ready to be pinned, or zero. fork copies private pinned pages, so they are shared, as
/// cudaMallocHost's are, or else huge and withheld from children. They go on that NUMA node, unless it is negative.
address map_pages_to_pin(std::size_t bytes, bool huge, int node);

void unmap_pages(extent pages) noexcept;

/// Whether the host can read `page` without a segmentation fault.
bool is_readable(address page) noexcept;

/// Whether the kernel can pin a readable page for direct I/O. It cannot if a driver has mapped it as device memory.
bool allows_direct_io(address page) noexcept;

/// Faults in one shared mapping contend for its lock, so each faulting thread gets a mapping of this size.
/// It grows with what has been mapped, since Linux allows a process only about 65,000 mappings.
std::size_t bytes_per_mapping(std::size_t bytes, unsigned threads, std::size_t mappings_so_far) noexcept;

}  // namespace berth::core
