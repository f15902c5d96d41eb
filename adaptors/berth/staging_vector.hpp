#pragma once

#include <berth/pinned_allocator.hpp>
#include <berth/stream_ordered.hpp>

#include <type_traits>
#include <vector>

namespace berth {

/// Pinned memory for copies on one stream: staging_vector<float> staging(count, stream). It may be dropped under a
/// queued copy, or during a capture. A T that a stream converts to, such as bool, would take the stream for a
/// value.
template <class T, class = std::enable_if_t<!std::is_convertible_v<cudaStream_t, T>>>
using staging_vector = std::vector<T, stream_ordered<pinned_allocator<T>>>;

}  // namespace berth
