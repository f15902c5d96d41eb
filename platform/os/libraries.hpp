#pragma once

#include <string>

namespace berth::core {

/// Whether this process has ever been seen to have MPI, UCX or libfabric loaded. Those register memory unasked,
/// keep the registration by address after the transfer, and may not notice when an address gets another page.
bool has_network_library() noexcept;

// The same for two other libraries.
bool has_nccl() noexcept;
bool has_pytorch() noexcept;

/// Empty unless NCCL is loaded.
std::string find_nccl_path();

}  // namespace berth::core
