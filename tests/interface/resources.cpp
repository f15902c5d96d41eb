#include <thrust/version.h>

#if THRUST_VERSION >= 300000

#include "conformance.hpp"

#include <berth/memory_resource.hpp>
#include <berth/resource_allocator.hpp>

using namespace berth;
namespace mr = ::cuda::mr;

namespace {

#if THRUST_VERSION >= 300100
template <class... Properties>
using reference = mr::resource_ref<Properties...>;
template <class Resource, class... Properties>
constexpr bool takes_streams_with = mr::resource_with<Resource, Properties...>;
#else
template <class... Properties>
using reference = mr::async_resource_ref<Properties...>;
template <class Resource, class... Properties>
constexpr bool takes_streams_with = mr::async_resource_with<Resource, Properties...>;
#endif

static_assert(takes_streams_with<device_pool, mr::device_accessible> &&
              !takes_streams_with<device_pool, mr::host_accessible>);
static_assert(takes_streams_with<pinned_pool, mr::device_accessible, mr::host_accessible>);
static_assert(takes_streams_with<managed_pool, mr::device_accessible, mr::host_accessible>);

}  // namespace

TEST_CASE("conformance: resource_allocator, over a pool behind CCCL's own type-erased reference") {
  using erased = reference<mr::host_accessible, mr::device_accessible>;
  rig::stream const on;
  pinned_pool pool;
  check_conformance(resource_allocator<int, pinned_pool*>{&pool});
  check_conformance(resource_allocator<int, pinned_pool>{pool, on});
  {
    std::vector<int, resource_allocator<int, erased>> const values(100, 7, {erased{pool}, on});
    CHECK((values.back() == 7 && pool.statistics().requested_bytes == 400));
  }
  CHECK(pool.statistics().used_bytes == 0);
}

#endif
