#pragma once

// on_device itself is in gpu_vector.hpp, where the pinned and managed headers reach it without including Thrust.
#include <berth/detail/allocators/gpu_vector.hpp>

#include <thrust/device_ptr.h>
#include <thrust/execution_policy.h>
