#pragma once

#include <berth/berth.h>

// The kinds of memory that are chosen when a program is compiled.

namespace berth::detail {

template <berth_kind Kind, bool HostAccessible>
struct memory_tag {
  static constexpr berth_kind kind = Kind;
  static constexpr bool host_accessible = HostAccessible;
};

struct pinned_memory : memory_tag<BERTH_KIND_CUDA_HOST, true> {};
struct managed_memory : memory_tag<BERTH_KIND_CUDA_UVA, true> {};
struct gpu_memory : memory_tag<BERTH_KIND_CUDA, false> {};

/// The device memory of Thrust's CPP, OMP and TBB systems.
struct host_system_memory : memory_tag<BERTH_KIND_THRUST_HOST, false> {};

}  // namespace berth::detail
