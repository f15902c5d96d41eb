#pragma once

#include <berth/detail/interface/calls.hpp>

namespace berth {

/// Makes the work queued on `stream` from now on wait for the work queued on `other` so far.
/// Does not block the host.
inline void order_after(cudaStream_t stream, cudaStream_t other) {
  detail::check(berth_stream_order_after(stream, other));
}

}  // namespace berth
