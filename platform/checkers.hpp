#pragma once

#include "platform/bytes.hpp"
#include "platform/cuda/context.hpp"

// What AddressSanitizer, compute-sanitizer and Nsight are told.

namespace berth::core {

/// True whichever of the program's files were instrumented.
bool under_address_sanitizer() noexcept;
bool under_compute_sanitizer() noexcept;

/// Without NVTX's memory calls, compute-sanitizer sees only whole driver allocations.
bool pools_would_blind_a_checker() noexcept;

/// Tells AddressSanitizer whether the host may touch a range.
void set_host_access(extent range, bool is_allowed) noexcept;

/// Tells compute-sanitizer that only the announced blocks of a driver allocation may be touched.
void announce_slab(extent slab, context const& owner);
void retract_slab(address start);
void announce_block(extent block);
void retract_block(address start) noexcept;

/// A named span on Nsight's timeline.
class profiler_range {
 public:
  explicit profiler_range(char const* name) noexcept;
  profiler_range(profiler_range const&) = delete;
  profiler_range& operator=(profiler_range const&) = delete;
  ~profiler_range();
};

}  // namespace berth::core
