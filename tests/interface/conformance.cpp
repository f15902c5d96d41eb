#include "conformance.hpp"
#include "memory_kinds.hpp"

#include <berth/any_allocator.hpp>
#include <berth/device_allocator.hpp>
#include <berth/managed_allocator.hpp>
#include <berth/on_device.hpp>
#include <berth/pinned_allocator.hpp>
#include <berth/pooled.hpp>
#include <berth/stream_ordered.hpp>
#include <berth/tracked.hpp>
#include <berth/uninitialized.hpp>

using namespace berth;

namespace {

template <class A>
void check_family() {
  rig::stream const on;
  using pool = typename pooled<A>::pool_type;
  static_assert(std::is_empty_v<A> && std::allocator_traits<A>::is_always_equal::value);
  static_assert(std::is_convertible_v<cudaStream_t, stream_ordered<A>> &&
                !std::is_convertible_v<std::nullptr_t, stream_ordered<A>>);
  CHECK(stream_ordered<A>{}.stream() == nullptr);
  check_conformance(A{});
  check_conformance(pooled<A>{});
  check_conformance(stream_ordered<A>{on});
  check_conformance(uninitialized<A>{});
  check_conformance(tracked<A>{"conformance"});

  pool const own;
  CHECK(
      (pooled<A>{own} != pooled<A>{} && pooled<A>{own}.pool() == own && pooled<A>{}.pool() == pool::get_default()));
  CHECK((stream_ordered<A>{on, own} == stream_ordered<A>{on, own} &&
         stream_ordered<A>{on, own} != stream_ordered<A>{on}));
  CHECK((stream_ordered<A>{on} != stream_ordered<A>{cudaStreamPerThread} && stream_ordered<A>{on}.stream() == on));
  CHECK(tracked<A>{"one"} != tracked<A>{"another"});
}

}  // namespace

TEST_CASE("conformance: pinned_allocator and its adaptors") { check_family<pinned_allocator<int>>(); }
TEST_CASE("conformance: managed_allocator and its adaptors") { check_family<managed_allocator<int>>(); }
TEST_CASE("conformance: device_allocator and its adaptors" * rig::needs_gpu()) {
  check_family<device_allocator<int>>();
}

TEST_CASE("conformance: adaptors nest in any order that means something") {
  rig::stream const on;
  check_conformance(on_device<pinned_allocator<int>>{});
  check_conformance(pooled<on_device<uninitialized<managed_allocator<int>>>>{});
  check_conformance(uninitialized<on_device<stream_ordered<pinned_allocator<int>>>>{on});
  check_conformance(stream_ordered<uninitialized<pinned_allocator<int>>>{on});
  check_conformance(on_device<tracked<pooled<pinned_allocator<int>>>>{"nested"});
}

TEST_CASE("conformance: any_allocator of each available kind, pooled or not") {
  for (memory_kind const kind : available_kinds()) {
    INFO(doctest::String{name(kind)});
    check_conformance(any_allocator<int>{kind}, host_accessible(kind));
    check_conformance(pooled<any_allocator<int>>{kind}, host_accessible(kind));
  }
}
