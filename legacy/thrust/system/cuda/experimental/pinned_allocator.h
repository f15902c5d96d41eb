#pragma once

// The pinned allocator that Thrust 1.17 removed. By itself it needs only C++11 and the CUDA runtime, and works
// over cudaMallocHost. With BERTH_LEGACY_POOL, which berth::legacy and berth-legacy define, it uses berth's pool.

// Code that uses this header relies on its bringing these in.
#include <cuda_runtime_api.h>
#include <thrust/detail/config.h>
#include <thrust/system/cuda/error.h>
#include <thrust/system_error.h>

#include <cstddef>
#include <exception>
#include <limits>
#include <new>
#include <stdexcept>
#include <string>

#if defined(BERTH_LEGACY_POOL)
#include <berth/berth.h>
#elif defined(__ELF__)
// Another file of the program may use the pool, and its blocks may be freed here. Null unless libberth is loaded.
extern "C" __attribute__((weak, visibility("default"))) bool berth_deallocate_if_pinned(void* block) noexcept;
#endif

// NOLINTBEGIN(modernize-*): C++11.

#ifdef __CUDACC__
#define BERTH_LEGACY_HOST_DEVICE __host__ __device__
#else
#define BERTH_LEGACY_HOST_DEVICE
#endif

THRUST_NAMESPACE_BEGIN

namespace system {
namespace cuda {
namespace experimental {

template <class T>
class pinned_allocator;

template <>
class pinned_allocator<void> {
 public:
  using value_type = void;
  using pointer = void*;
  using const_pointer = void const*;
  using size_type = std::size_t;
  using difference_type = std::ptrdiff_t;

  template <class U>
  struct rebind {
    using other = pinned_allocator<U>;
  };

  BERTH_LEGACY_HOST_DEVICE pinned_allocator() noexcept {}
  template <class U>
  BERTH_LEGACY_HOST_DEVICE pinned_allocator(pinned_allocator<U> const& /*other*/) noexcept {}
};

template <class T>
class pinned_allocator {
 public:
  using value_type = T;
  using pointer = T*;
  using const_pointer = T const*;
  using reference = T&;
  using const_reference = T const&;
  using size_type = std::size_t;
  using difference_type = std::ptrdiff_t;

  template <class U>
  struct rebind {
    using other = pinned_allocator<U>;
  };

  BERTH_LEGACY_HOST_DEVICE pinned_allocator() noexcept {}
  template <class U>
  BERTH_LEGACY_HOST_DEVICE pinned_allocator(pinned_allocator<U> const& /*other*/) noexcept {}

  BERTH_LEGACY_HOST_DEVICE pointer address(reference element) const { return &element; }
  BERTH_LEGACY_HOST_DEVICE const_pointer address(const_reference element) const { return &element; }

  BERTH_LEGACY_HOST_DEVICE size_type max_size() const { return ~size_type{0} / sizeof(T); }

  /// Every failure is a std::bad_alloc.
  pointer allocate(size_type count, const_pointer /*hint*/ = nullptr) {
    if (count > max_size()) throw std::bad_alloc{};
    void* block = nullptr;
#ifdef BERTH_LEGACY_POOL
    berth_pool* const pool = berth_pool_default(BERTH_KIND_CUDA_HOST, BERTH_CURRENT_DEVICE);
    if (pool != nullptr) block = berth_allocate_waiting(pool, count * sizeof(T), alignof(T));
    if (block == nullptr && count != 0) throw failure{berth_last_error()};
#else
    if (cudaMallocHost(&block, count * sizeof(T)) != cudaSuccess) {
      cudaGetLastError();
      throw std::bad_alloc{};
    }
#endif
    return static_cast<pointer>(block);
  }

  /// Takes a block of either form, or from cudaMallocHost, and ignores the count.
  void deallocate(pointer block, size_type /*count*/) {
#if defined(BERTH_LEGACY_POOL)
    if (block == nullptr || berth_deallocate_if_pinned(block)) return;
    if (cudaFreeHost(block) != cudaSuccess) cudaGetLastError();
#else
#ifdef __ELF__
    if (&berth_deallocate_if_pinned != nullptr && berth_deallocate_if_pinned(block)) return;
#endif
    cudaError_t const result = cudaFreeHost(block);
    cudaGetLastError();
    if (result != cudaSuccess)
      throw THRUST_NS_QUALIFIER::system_error(result, THRUST_NS_QUALIFIER::cuda_category());
#endif
  }

  template <class U>
  BERTH_LEGACY_HOST_DEVICE bool operator==(pinned_allocator<U> const& /*other*/) const {
    return true;
  }
  template <class U>
  BERTH_LEGACY_HOST_DEVICE bool operator!=(pinned_allocator<U> const& /*other*/) const {
    return false;
  }

#ifdef BERTH_LEGACY_POOL
 private:
  /// Says why, which Thrust's did not.
  class failure : public std::bad_alloc {
   public:
    explicit failure(berth_error const* cause)
        : text_(cause->status == BERTH_ERROR_CUDA
                    ? cause->message + std::string{": "} + cudaGetErrorName(static_cast<cudaError_t>(cause->code))
                    : cause->message) {
      if (cause->callback_tag == BERTH_EXCEPTION_TAG) delete static_cast<std::exception_ptr*>(cause->callback_data);
    }
    char const* what() const noexcept override { return text_.what(); }

   private:
    std::runtime_error text_;  // It copies without throwing.
  };
#endif
};

}  // namespace experimental
}  // namespace cuda
}  // namespace system

namespace cuda {
namespace experimental {
using THRUST_NS_QUALIFIER::system::cuda::experimental::pinned_allocator;
}
}  // namespace cuda

THRUST_NAMESPACE_END

#undef BERTH_LEGACY_HOST_DEVICE

// NOLINTEND(modernize-*)
