#pragma once

#include <berth/buffer.hpp>
#include <berth/pinned_allocator.hpp>

namespace berth {

template <class T>
using pinned_buffer = buffer<T, stream_ordered<pinned_allocator<T>>>;

}  // namespace berth
