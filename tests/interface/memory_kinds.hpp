#pragma once

#include <berth/memory_kind.hpp>

#include <vector>

inline std::vector<berth::memory_kind> every_kind() {
  std::vector<berth::memory_kind> kinds;
  for (int i = 0; i <= static_cast<int>(berth::memory_kind::openmp); ++i)
    kinds.push_back(static_cast<berth::memory_kind>(i));
  return kinds;
}

inline std::vector<berth::memory_kind> available_kinds() {
  std::vector<berth::memory_kind> kinds;
  for (berth::memory_kind const each : every_kind()) {
    if (berth::available(each)) kinds.push_back(each);
  }
  return kinds;
}
