#pragma once

#include <berth/detail/allocators/vector_policy.hpp>

#include <type_traits>

namespace berth::detail {

/// Makes default construction of trivial elements write nothing.
struct skips_construction {
  using berth_leaves_uninitialized = std::true_type;

  // Static, as Thrust may call it in a kernel, through a reference to an allocator on the host.
  template <class U, std::enable_if_t<needs_no_construction<U>, int> = 0>
  BERTH_HOST_DEVICE static void construct(U* /*place*/) noexcept {}
};

struct constructs_normally {};

/// A base that gives an adaptor the same behaviour as A has.
template <class A>
using construction_of =
    std::conditional_t<detects<uninitialized_probe, A>, skips_construction, constructs_normally>;

}  // namespace berth::detail
