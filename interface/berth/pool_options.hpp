#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace berth {

inline constexpr std::size_t unlimited = SIZE_MAX;

/// What lies behind a pool's addresses.
enum class backing {
  automatic,  ///< Pages, but slabs in a process that has loaded MPI, UCX, libfabric or NCCL before 2.28.3.
  pages,      ///< Mapped one by one, where the system can. They waste least, but an address may get another page.
  slabs,      ///< Whole driver allocations, for libraries that call cudaIpcGetMemHandle or register by address.
};

struct pool_options {
  /// The most memory that the pool may reserve.
  std::size_t limit = unlimited;

  /// Reserved but unused memory beyond this goes back to the driver within two seconds.
  std::size_t max_idle = unlimited;

  /// For device pools: the GPU, by default the one that is current when the pool is made. For pinned pools: the GPU
  /// to be near.
  std::optional<int> device = std::nullopt;

  /// For device pools: the other GPUs that may use the memory. By default, all that can reach it.
  std::optional<std::vector<int>> peers = std::nullopt;

  /// For pinned pools: pins about twice as fast, but a forked child cannot touch the memory.
  bool huge_pages = false;

  /// Says that graphs captured on this pool never run at once, so that they can share their temporary memory.
  bool serial_graphs = false;

  /// For pinned pools: gives ordinary host memory rather than fail. Copies still work, but a kernel cannot touch
  /// it.
  bool pageable_fallback = false;

  berth::backing backing = berth::backing::automatic;

  /// For device and pinned pools: lets send_block() lend their blocks. A receiver can reach all of the pool.
  bool shareable = false;

  /// For pinned pools. By default the node nearest the GPU, unless the process has a memory policy.
  std::optional<int> numa_node = std::nullopt;
};

}  // namespace berth
