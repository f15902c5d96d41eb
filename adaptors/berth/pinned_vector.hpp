#pragma once

#include <berth/pinned_allocator.hpp>

#include <vector>

namespace berth {

template <class T>
using pinned_vector = std::vector<T, pinned_allocator<T>>;

}  // namespace berth
