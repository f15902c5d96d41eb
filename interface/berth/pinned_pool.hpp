#pragma once

#include <berth/basic_pool.hpp>

namespace berth {

using pinned_pool = basic_pool<detail::pinned_memory>;

}  // namespace berth
