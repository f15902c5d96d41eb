#pragma once

#include <berth/buffer.hpp>
#include <berth/device_allocator.hpp>

namespace berth {

template <class T>
using device_buffer = buffer<T, stream_ordered<device_allocator<T>>>;

}  // namespace berth
