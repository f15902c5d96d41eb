// Thrust's vectors and algorithms. Built by the host compiler for Thrust's CPP system, and by nvcc for the GPU.

#include <thrust/device_vector.h>
#include <thrust/host_vector.h>
#include <thrust/mr/allocator.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>
#include <thrust/system/cuda/experimental/pinned_allocator.h>

#include "../rig/cuda_objects.hpp"

#include <berth/berth.hpp>

#include <numeric>

using namespace berth;

namespace {

constexpr bool on_gpu = BERTH_DEVICE_IS_HOST == 0;

doctest::skip needs_device_system() { return doctest::skip(on_gpu && !rig::has_gpu()); }

struct is_on_gpu {
  BERTH_HOST_DEVICE int operator()(int /*unused*/) const {
#ifdef __CUDA_ARCH__
    return 1;
#else
    return 0;
#endif
  }
};

/// Knows whether it was constructed, or only assigned to.
struct self_aware {
  BERTH_HOST_DEVICE self_aware() : self(this) {}
  BERTH_HOST_DEVICE self_aware(self_aware const& /*other*/) : self(this) {}
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment)
  BERTH_HOST_DEVICE self_aware& operator=(self_aware const& /*other*/) { return *this; }

  self_aware const* self;
};

template <class Vector>
std::vector<int> elements_of(Vector const& vector) {
  std::vector<int> values(vector.size());
  thrust::copy(vector.begin(), vector.end(), values.begin());
  return values;
}

template <class A>
void check_device_vector(A const& allocator) {
  using vector = thrust::device_vector<int, A>;
  static_assert(std::is_same_v<typename vector::pointer, thrust::device_ptr<int>>);
  std::vector<int> const values{3, 1, 2};
  vector first(values.begin(), values.end(), allocator);
  vector second{allocator};
  second = first;
  second.resize(5, 9);
  swap(first, second);
  vector const moved = std::move(first);
  CHECK(elements_of(moved) == std::vector<int>{3, 1, 2, 9, 9});
  CHECK(moved.get_allocator() == second.get_allocator());
  thrust::transform(second.begin(), second.end(), second.begin(), is_on_gpu{});
  CHECK(elements_of(second) == std::vector<int>(3, on_gpu ? 1 : 0));
}

/// Hazard 5. Each operation gets a block that earlier work on the stream has still to overwrite.
template <class A>
void check_never_overtakes() {
  using vector = thrust::device_vector<int, A>;
  constexpr std::size_t count = 1024;
  rig::stream const on;
  A allocator{on, device_pool{}};
  std::vector<int> const ones(count, 1);
  auto const check = [&](char const* name, auto operation) {
    INFO(doctest::String{name});
    for (bool const in_earnest : {false, true}) {  // The first time, loading a kernel may wait for the device.
      vector const source(count, 1, allocator);
      vector half(count / 2, 1, allocator);
      auto const doomed = allocator.allocate(count);
      if (in_earnest) rig::delay(on);
      rig::stamp(on, doomed.get(), count * sizeof(int), 9);
      allocator.deallocate(doomed, count);
      vector const result = operation(source, half);
      on.wait();
      CHECK(result.data() == doomed);
      CHECK(elements_of(result) == ones);
    }
  };
  check("fill", [&](vector const&, vector&) { return vector(count, 1, allocator); });
  check("from a host range", [&](vector const&, vector&) { return vector(ones.begin(), ones.end(), allocator); });
  check("copy", [&](vector const& source, vector&) { return vector{source}; });
  check("assign", [&](vector const& source, vector& half) { return std::move(half = source); });
  check("grow", [&](vector const&, vector& half) { return half.resize(count, 1), std::move(half); });
  check("reserve", [&](vector const&, vector& half) {
    return half.reserve(count), half.insert(half.end(), count / 2, 1), std::move(half);
  });
  check("size, then write from the default stream", [&](vector const&, vector&) {
    vector sized(count, allocator);
    thrust::copy(ones.begin(), ones.end(), sized.begin());
    return sized;
  });
}

}  // namespace

TEST_CASE("a device_vector runs on the device system with every allocator" * needs_device_system()) {
  rig::stream const on;
  check_device_vector(device_allocator<int>{});
  check_device_vector(pinned_allocator<int>{});
  check_device_vector(managed_allocator<int>{});
  check_device_vector(pooled<device_allocator<int>>{});
  check_device_vector(stream_ordered<device_allocator<int>>{on});
  check_device_vector(uninitialized<stream_ordered<managed_allocator<int>>>{on});
  check_device_vector(tracked<pooled<on_device<pinned_allocator<int>>>>{"vectors"});
}

TEST_CASE("a device_vector over pinned memory is built and assigned like any other" * needs_device_system()) {
  using vector = thrust::device_vector<int, pinned_allocator<int>>;
  thrust::host_vector<int> const host(3, 4);
  vector values = host;
  CHECK(values == host);
  values = std::vector<int>{1, 2};
  values.assign(5, 6);
  CHECK(thrust::device_vector<int>{values} == vector(5, 6));
  CHECK(elements_of(vector(2)) == std::vector<int>{0, 0});
}

TEST_CASE("a device_vector over the legacy allocator keeps its raw pointers") {
  thrust::device_vector<int, thrust::cuda::experimental::pinned_allocator<int>> values(3, 7);
  int const* first = values.data();
  CHECK(first[2] == 7);
}

TEST_CASE("a Thrust vector never overtakes its block's previous user" * doctest::skip(!on_gpu || !rig::has_gpu())) {
  check_never_overtakes<stream_ordered<device_allocator<int>>>();
  check_never_overtakes<uninitialized<stream_ordered<device_allocator<int>>>>();
}

TEST_CASE("Thrust vectors keep their streams and pools through moves, swaps and copies" * needs_device_system()) {
  using allocator = stream_vector<int>::allocator_type;
  rig::stream const left_stream;
  rig::stream const right_stream;
  allocator const left{left_stream, device_pool{}};
  allocator const right{right_stream, device_pool{}};
  {
    stream_vector<int> a(100, 1, left);
    stream_vector<int> b(200, 2, right);
    a.swap(b);
    CHECK((a.get_allocator() == right && b.get_allocator() == left));
    b = a;
    b.shrink_to_fit();
    CHECK((b.get_allocator() == left && elements_of(b) == std::vector<int>(200, 2)));
    b = std::move(a);
    CHECK((b.get_allocator() == right && left.pool().statistics().used_bytes == 0));
  }
  CHECK(right.pool().statistics().used_bytes == 0);
}

TEST_CASE_TEMPLATE("uninitialized sizes a device_vector without writing to it" * needs_device_system(), A,
                   uninitialized<stream_ordered<device_allocator<int>>>,
                   stream_ordered<uninitialized<pinned_allocator<int>>>) {
  rig::stream const on;
  thrust::device_vector<int, A> values(100, 7, A{on});
  values.resize(10);
  values.resize(50);
  values.resize(100, 8);
  CHECK((values[49] == 7 && values[50] == 8));
}

TEST_CASE("an uninitialized device_vector launches no kernel, so a capture of it is empty" *
          doctest::skip(!on_gpu || !rig::has_gpu())) {
  using allocator = uninitialized<stream_ordered<device_allocator<int>>>;
  rig::stream const on;
  REQUIRE_CUDA(cudaStreamBeginCapture(on, cudaStreamCaptureModeGlobal));
  thrust::device_vector<int, allocator>(1000, allocator{on, device_pool{}}).clear();
  cudaGraph_t captured = nullptr;
  REQUIRE_CUDA(cudaStreamEndCapture(on, &captured));
  std::size_t nodes = 1;
  REQUIRE_CUDA(cudaGraphGetNodes(captured, nullptr, &nodes));
  CHECK(nodes == 0);
  cudaGraphDestroy(captured);
}

TEST_CASE("elements that are not trivial are constructed, and copy-constructed, in place" * needs_device_system()) {
  using allocator = uninitialized<stream_ordered<device_allocator<self_aware>>>;
  rig::stream const on;
  thrust::device_vector<self_aware, allocator> const first(4, allocator{on});
  auto const second = first;  // NOLINT(performance-unnecessary-copy-initialization)
  for (auto const* start : {first.data().get(), second.data().get()}) {
    CHECK(rig::read(reinterpret_cast<self_aware const* const*>(start), 4, on)[3] == start + 3);
  }
}

TEST_CASE("par runs on its stream and takes temporaries from the pool" * needs_device_system()) {
  rig::stream const on;
  device_pool const pool;
  thrust::host_vector<int, pooled<pinned_allocator<int>>> staging(100'000);
  std::iota(staging.rbegin(), staging.rend(), 0);
  stream_vector<int> keys(staging.size(), stream_vector<int>::allocator_type{on});
  thrust::copy(par_nosync(on), staging.begin(), staging.end(), keys.begin());
  thrust::stable_sort(par(on, pool), keys.begin(), keys.end());
  CHECK((keys.front() == 0 && keys.back() == 99'999));
  CHECK((pool.statistics().allocations > 0 && pool.statistics().used_bytes == 0));
  CHECK(thrust::reduce(par(keys.get_allocator()), keys.begin(), keys.begin() + 4) == 6);
  CHECK(thrust::reduce(par(pooled<managed_allocator<char>>{}), keys.begin(), keys.begin() + 4) == 6);
  CHECK(thrust::reduce(par_nosync(on, pinned_pool{}), keys.begin(), keys.begin() + 4) == 6);
}

TEST_CASE("par synchronizes its stream and par_nosync does not" * doctest::skip(!on_gpu || !rig::has_gpu())) {
  rig::stream const on;
  stream_vector<int> keys(100'000, stream_vector<int>::allocator_type{on});
  thrust::fill(par(on), keys.begin(), keys.end(), 1);
  rig::delay(on, 100'000);
  thrust::fill(par_nosync(on), keys.begin(), keys.end(), 2);
  CHECK(rig::is_busy(on));
  thrust::fill(par(on), keys.begin(), keys.end(), 3);
  CHECK_FALSE(rig::is_busy(on));
}

TEST_CASE("a pool serves Thrust's own allocators as a thrust::mr resource" * needs_device_system()) {
  thrust_resource<device_pool> on_device{device_pool{}};
  thrust_resource<pinned_pool> on_host;
  thrust::host_vector<int, thrust::mr::allocator<int, decltype(on_host)>> const host(10, 1, &on_host);
  thrust::device_vector<int, thrust::mr::allocator<int, decltype(on_device)>> const values(host.begin(), host.end(),
                                                                                           &on_device);
  CHECK(elements_of(values) == std::vector<int>(10, 1));
  CHECK(on_device.pool().statistics().requested_bytes == 40);
}

#if THRUST_VERSION >= 300000
TEST_CASE("any cuda::mr resource serves a container" * needs_device_system()) {
  rig::stream const on;
  device_pool pool;
  check_device_vector(resource_allocator<int, device_pool*>{&pool, on});
  CHECK((pool.statistics().allocations > 0 && pool.statistics().used_bytes == 0));
  check_device_vector(resource_allocator<int, pinned_pool>{pinned_pool{}});
}
#endif
