#pragma once

#include <berth/detail/interface/memories.hpp>

#include <type_traits>

// Only Thrust's configuration, which is quick to compile, and only where Thrust is on the include path.
#if __has_include(<thrust/version.h>)
#include <thrust/version.h>
#ifndef THRUST_NAMESPACE_BEGIN
#include <thrust/type_traits/remove_cvref.h>  // In early CCCL 2, the lightest way to it.
#endif
#define BERTH_HAS_THRUST 1
#else
#define BERTH_HAS_THRUST 0
#endif

/// Where Thrust's device system is CPP, OMP or TBB, device memory is host memory. Names whose meaning depends on
/// that go in an inline namespace, so that source files which differ in it can be linked together.
#if BERTH_HAS_THRUST && THRUST_DEVICE_SYSTEM != THRUST_DEVICE_SYSTEM_CUDA
#define BERTH_DEVICE_IS_HOST 1
#define BERTH_SYSTEM_NAMESPACE host_system
#else
#define BERTH_DEVICE_IS_HOST 0
#define BERTH_SYSTEM_NAMESPACE cuda_system
#endif

namespace berth::detail {
inline namespace BERTH_SYSTEM_NAMESPACE {

using device_memory = std::conditional_t<BERTH_DEVICE_IS_HOST, host_system_memory, gpu_memory>;

}  // namespace BERTH_SYSTEM_NAMESPACE
}  // namespace berth::detail
