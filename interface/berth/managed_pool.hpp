#pragma once

#include <berth/basic_pool.hpp>

namespace berth {

using managed_pool = basic_pool<detail::managed_memory>;

}  // namespace berth
