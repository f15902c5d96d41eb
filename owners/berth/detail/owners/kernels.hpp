#pragma once

#include <berth/detail/owners/location.hpp>

#if BERTH_HAS_KERNELS

#include <algorithm>
#include <cstddef>
#include <new>
#include <type_traits>

namespace berth::detail {

__device__ inline std::size_t first_index() { return std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline std::size_t index_stride() { return std::size_t{gridDim.x} * blockDim.x; }

template <class T, class... Arguments>
// NOLINTNEXTLINE(performance-unnecessary-value-param): a kernel cannot take a reference to the host's.
__global__ void construct_kernel(T* first, std::size_t count, Arguments... arguments) {
  for (std::size_t i = first_index(); i < count; i += index_stride()) {
    if constexpr (std::is_constructible_v<T, Arguments&...>) {
      ::new (static_cast<void*>(first + i)) T(arguments...);
    } else {
      ::new (static_cast<void*>(first + i)) T{arguments...};
    }
  }
}

template <class T, class U>
__global__ void convert_kernel(T* first, std::size_t count, U const* values) {
  for (std::size_t i = first_index(); i < count; i += index_stride())
    ::new (static_cast<void*>(first + i)) T(values[i]);
}

template <class T>
__global__ void destroy_kernel(T* first, std::size_t count) {
  for (std::size_t i = first_index(); i < count; i += index_stride()) first[i].~T();
}

template <class From, class To>
__global__ void upcast_kernel(From* object, std::size_t /*count*/, To** result) {
  if (first_index() == 0) *result = object;
}

/// Queues a kernel over `count` elements. Requires a device_visit. The arguments are copied byte for byte.
template <class T, class... Parameters>
void launch(void (*kernel)(T*, std::size_t, Parameters...), cudaStream_t stream, T* first, std::size_t count,
            std::add_const_t<Parameters>&... arguments) {
  if (count == 0) return;
  std::size_t const threads = std::min<std::size_t>(count, 128);
  std::size_t const blocks = std::min<std::size_t>((count + threads - 1) / threads, 1 << 16);
  void* addresses[] = {&first, &count, const_cast<void*>(static_cast<void const*>(std::addressof(arguments)))...};
  auto const result = cudaLaunchKernel(reinterpret_cast<void const*>(kernel), dim3(static_cast<unsigned>(blocks)),
                                       dim3(static_cast<unsigned>(threads)), addresses, 0, stream);
  if (result != cudaSuccess)
    throw_device_error(BERTH_ERROR_CUDA, result, "berth: cannot launch a kernel for an owned object");
}

}  // namespace berth::detail

#endif
