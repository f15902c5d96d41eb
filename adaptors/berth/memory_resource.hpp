#pragma once

// Tells cuda::mr which processors can touch each pool's memory. The pools have its calls already.

#ifndef LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#define LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE  // Up to CCCL 3.0.
#endif

#include <berth/device_pool.hpp>
#include <berth/managed_pool.hpp>
#include <berth/pinned_pool.hpp>

#include <cuda/memory_resource>

#include <type_traits>

namespace berth {

template <class Memory>
constexpr void get_property(basic_pool<Memory> const& /*pool*/,
                            ::cuda::mr::device_accessible /*property*/) noexcept {}

template <class Memory, std::enable_if_t<Memory::host_accessible, int> = 0>
constexpr void get_property(basic_pool<Memory> const& /*pool*/, ::cuda::mr::host_accessible /*property*/) noexcept {
}

}  // namespace berth
