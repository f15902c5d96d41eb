#pragma once

#include <berth/detail/interface/calls.hpp>

namespace berth {

/// False where there is no CUDA driver or no GPU; pinned and managed memory are then ordinary host memory.
/// Throws device_error if a GPU is present but unusable. Creates no context.
inline bool has_device() {
  bool answer = false;
  detail::check(berth_has_device(&answer));
  return answer;
}

}  // namespace berth
