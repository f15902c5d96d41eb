#pragma once

#include <berth/managed_allocator.hpp>

#include <vector>

namespace berth {

template <class T>
using managed_vector = std::vector<T, managed_allocator<T>>;

}  // namespace berth
