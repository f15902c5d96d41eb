#pragma once

#include "platform/memory_source.hpp"
#include "platform/os/descriptor.hpp"

#include <functional>

namespace berth::core {

/// Pages from CUDA's virtual memory management. They outlive a reset.
/// Each gives null where the driver or a device cannot do it.

/// `users` may touch them, whether or not they are in use yet.
std::unique_ptr<page_source> make_device_pages(int device, device_set users, sharing mode);

/// Pinned, for the host and every GPU. Each goes on the NUMA node that next_node() gives. trusts_limit() is as for
/// host_memory_budget::claim.
std::unique_ptr<page_source> make_host_pages(std::function<int()> next_node, std::function<bool()> trusts_limit,
                                             sharing mode);

/// Shareable host pages for berth's own use, and for mapping another process's. Throws where there are none.
page_source& shared_host_pages();

[[noreturn]] void throw_cannot_share();

/// The NUMA node nearest a GPU. Negative if the driver does not know.
int node_of_device(int device);

descriptor export_page(page_source::page_handle page);

/// Maps another process's page, or throws. The mapping is all that keeps it.
void map_imported(page_source& pages, extent at, descriptor const& page);

}  // namespace berth::core
