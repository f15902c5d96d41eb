#pragma once

#include <berth/device_allocator.hpp>
#include <berth/stream_ordered.hpp>

#include <thrust/device_vector.h>

namespace berth {

template <class T>
using stream_vector = thrust::device_vector<T, stream_ordered<device_allocator<T>>>;

}  // namespace berth
