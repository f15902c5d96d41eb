#pragma once

// The same allocator, under its earlier path and name.

#include <thrust/system/cuda/experimental/pinned_allocator.h>

THRUST_NAMESPACE_BEGIN

namespace experimental {  // NOLINT(modernize-*): C++11.
namespace cuda {
using THRUST_NS_QUALIFIER::system::cuda::experimental::pinned_allocator;
}
}  // namespace experimental

THRUST_NAMESPACE_END
