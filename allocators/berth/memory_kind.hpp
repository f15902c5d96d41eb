#pragma once

#include <berth/detail/interface/format.hpp>
#include <berth/has_device.hpp>

#include <string_view>

namespace berth {

enum class memory_kind {
  cpp = BERTH_KIND_CPP,                ///< operator new
  malloc = BERTH_KIND_MALLOC,          ///< std::malloc
  cuda = BERTH_KIND_CUDA,              ///< as device_allocator
  cuda_async = BERTH_KIND_CUDA_ASYNC,  ///< as stream_ordered<device_allocator>
  cuda_uva = BERTH_KIND_CUDA_UVA,      ///< as managed_allocator
  cuda_host = BERTH_KIND_CUDA_HOST,    ///< as pinned_allocator
  hip = BERTH_KIND_HIP,                ///< hipMalloc
  hip_uva = BERTH_KIND_HIP_UVA,        ///< hipMallocManaged
  hip_host = BERTH_KIND_HIP_HOST,      ///< hipHostMalloc
  openmp = BERTH_KIND_OPENMP           ///< omp_target_alloc
};

namespace detail {

inline berth_kind to_c(memory_kind kind) noexcept { return static_cast<berth_kind>(kind); }

inline bool kind_is(memory_kind kind, berth_kind_property property) {
  bool answer = false;
  check(berth_kind_is(to_c(kind), property, &answer));
  return answer;
}

}  // namespace detail

/// The enumerator's own name.
inline char const* name(memory_kind kind) { return detail::checked(berth_kind_name(detail::to_c(kind))); }

/// Ignores letter case and surrounding spaces. Throws std::invalid_argument, which lists the names.
inline memory_kind parse_memory_kind(std::string_view text) {
  berth_kind kind = BERTH_KIND_CPP;
  detail::check(berth_kind_parse(text.data(), text.size(), &kind));
  return static_cast<memory_kind>(kind);
}

/// Whether this program, on this machine, can allocate it. Without a GPU, cuda_uva and cuda_host are host memory.
inline bool available(memory_kind kind) { return detail::kind_is(kind, BERTH_IS_AVAILABLE); }

inline bool host_accessible(memory_kind kind) { return detail::kind_is(kind, BERTH_IS_HOST_ACCESSIBLE); }

/// Whether CUDA kernels can use it. HIP's memory counts only on HIP's NVIDIA platform.
inline bool cuda_accessible(memory_kind kind) { return detail::kind_is(kind, BERTH_IS_CUDA_ACCESSIBLE); }

/// Whether HIP kernels can use it. CUDA's memory counts only on HIP's NVIDIA platform.
inline bool hip_accessible(memory_kind kind) { return detail::kind_is(kind, BERTH_IS_HIP_ACCESSIBLE); }

/// Whether OpenMP's target regions can use it without a map clause.
inline bool openmp_accessible(memory_kind kind) { return detail::kind_is(kind, BERTH_IS_OPENMP_ACCESSIBLE); }

/// Pinned memory where there is a GPU to copy to, and otherwise cpp.
inline memory_kind default_host_kind() {
  if (has_device()) return memory_kind::cuda_host;
  return available(memory_kind::hip_host) ? memory_kind::hip_host : memory_kind::cpp;
}

/// The first available of cuda, hip and openmp, and otherwise cpp.
inline memory_kind default_device_kind() {
  for (memory_kind const kind : {memory_kind::cuda, memory_kind::hip, memory_kind::openmp}) {
    if (available(kind)) return kind;
  }
  return memory_kind::cpp;
}

/// The kind of the memory, whoever allocated it: all pageable memory is cpp, and all CUDA device memory is cuda.
/// OpenMP's memory is known only if berth allocated it.
inline memory_kind kind_of(void const* pointer) {
  berth_kind kind = BERTH_KIND_CPP;
  detail::check(berth_kind_of(pointer, &kind));
  return static_cast<memory_kind>(kind);
}

}  // namespace berth

#ifdef __cpp_lib_format
/// Formats name(kind), with a string's fill, alignment and width.
template <>
struct std::formatter<berth::memory_kind> : std::formatter<std::string_view> {
  template <class Context>
  auto format(berth::memory_kind kind, Context& context) const {
    return std::formatter<std::string_view>::format(berth::name(kind), context);
  }
};
#endif
