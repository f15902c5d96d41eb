#pragma once

#include "platform/foreign_runtime.hpp"
#include "platform/memory_source.hpp"

namespace berth::core {

/// Memory from HIP or OpenMP. A negative `device` serves each slab from the device that is current.
std::unique_ptr<memory_source> make_foreign_source(char const* name, foreign_runtime const& runtime,
                                                   placement where, int device);

}  // namespace berth::core
