#pragma once

#include <berth/basic_pool.hpp>
#include <berth/detail/interface/thrust_system.hpp>

namespace berth {

using device_pool = basic_pool<detail::device_memory>;

}  // namespace berth
