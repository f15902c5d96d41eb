// Every member of a Thrust vector over an allocator with state sees the work queued on the vector's stream, and
// keeps the allocator. Built by the host compiler for Thrust's CPP system, and by nvcc for the GPU.

#include "../rig/cuda_objects.hpp"

#include <berth/berth.hpp>

#include <thrust/device_vector.h>
#include <thrust/host_vector.h>

#include <functional>

namespace {

constexpr bool has_device_system_on_gpu = BERTH_DEVICE_IS_HOST == 0;
constexpr int late_value = 7;

/// A member, and what it gives when it sees the work: `v` then has 8 elements, of which the first is late_value.
template <class Vector>
struct member {
  char const* name;
  std::function<int(Vector& v)> gives_late_value;
};

/// The first element, with no help from the vector.
template <class Vector>
int first_of(Vector const& v, std::size_t index = 0) {
  if (rig::has_gpu()) REQUIRE_CUDA(cudaDeviceSynchronize());
  return rig::read(thrust::raw_pointer_cast(v.data()) + index, 1).front();
}

template <class Vector>
std::vector<member<Vector>> members() {
  using V = Vector;
  static std::vector<int> const sevens(8, late_value);
  // The queued work would overwrite the value if the member did not come after it.
  auto const kept = [](V const& v) { return first_of(v) == 9 ? late_value : 0; };
  return {
      {"operator[]", [](V& v) -> int { return v[0]; }},
      {"const operator[]", [](V const& v) -> int { return v[0]; }},
      {"front", [](V& v) -> int { return v.front(); }},
      {"back", [](V& v) -> int { return v.resize(1), v.back(); }},
      {"writing an element", [=](V& v) { return v[0] = 9, kept(v); }},
      {"copy construction", [](V& v) { return first_of(V{v}); }},
      {"copy construction with an allocator", [](V& v) { return first_of(V(v, v.get_allocator())); }},
      {"move construction", [](V& v) -> int { return V{std::move(v)}[0]; }},
      {"copy assignment from it",
       [](V& v) {
         V other(8, 0, v.get_allocator());
         return first_of(other = v);
       }},
      {"copy assignment to it",
       [=](V& v) {
         V const other(std::size_t{8}, 9, v.get_allocator());
         return v = other, kept(v);
       }},
      {"move assignment",
       [](V& v) -> int {
         V other{v.get_allocator()};
         return other = std::move(v), other[0];
       }},
      {"swap",
       [](V& v) -> int {
         V other{v.get_allocator()};
         return swap(v, other), other[0];
       }},
      {"a host_vector from it", [](V& v) { return thrust::host_vector<int>(v)[0]; }},
      {"assignment to a host_vector",
       [](V& v) {
         thrust::host_vector<int> host(8);
         return host = v, host[0];
       }},
      {"a device_vector from it", [](V& v) -> int { return thrust::device_vector<int>(v)[0]; }},
      {"assignment of a host_vector", [=](V& v) { return v = thrust::host_vector<int>(8, 9), kept(v); }},
      {"assignment of a std::vector", [=](V& v) { return v = std::vector<int>(8, 9), kept(v); }},
      {"assign within capacity", [=](V& v) { return v.assign(4, 9), kept(v); }},
      {"assign beyond capacity", [=](V& v) { return v.assign(std::size_t{4000}, 9), kept(v); }},
      {"assign a range",
       [=](V& v) {
         std::vector<int> const nines(4000, 9);
         return v.assign(nines.begin(), nines.end()), kept(v);
       }},
      {"insert", [](V& v) { return v.insert(v.begin(), 1), first_of(v, 1); }},
      {"insert many", [](V& v) { return v.insert(v.begin(), std::size_t{3}, 1), first_of(v, 3); }},
      {"insert a range", [](V& v) { return v.insert(v.begin(), sevens.begin(), sevens.end()), first_of(v, 8); }},
      {"erase", [](V& v) { return v.erase(v.begin()), first_of(v) == 0 ? late_value : 0; }},
      {"push_back", [](V& v) { return v.push_back(1), first_of(v); }},
      {"pop_back", [](V& v) -> int { return v.pop_back(), v[0]; }},
      {"clear", [=](V& v) { return v.clear(), v.push_back(9), kept(v); }},
      {"resize", [](V& v) { return v.resize(4000), first_of(v); }},
      {"resize with a value", [](V& v) { return v.resize(4000, 1), first_of(v); }},
      {"reserve", [](V& v) { return v.reserve(4000), first_of(v); }},
      {"shrink_to_fit", [](V& v) { return v.pop_back(), v.shrink_to_fit(), first_of(v); }},
      {"comparison", [](V& v) { return v != std::vector<int>(8, 0) && v == v ? late_value : 0; }},
  };
}

/// Writes late_value to an element after a while, on the stream if there is one.
void write_late(cudaStream_t on, bool is_ordered, int* element, int microseconds) {
  if (rig::has_gpu()) rig::delay(on, microseconds);
  rig::stamp(on, element, sizeof(int), late_value);
  if (!is_ordered && rig::has_gpu()) REQUIRE_CUDA(cudaStreamSynchronize(on));
}

template <template <class, class> class Kind, class A, class Pool>
void check_members(A const& allocator, cudaStream_t on, bool is_ordered, Pool const& pool) {
  using vector = Kind<int, A>;
  for (auto const& each : members<vector>()) {
    INFO(doctest::String{each.name});
    for (int const microseconds : {0, 3000}) {  // The first time, loading a kernel may wait for the device.
      vector v(std::size_t{8}, 0, allocator);
      write_late(on, is_ordered, thrust::raw_pointer_cast(v.data()), microseconds);
      CHECK(each.gives_late_value(v) == late_value);
      CHECK(A{v.get_allocator()} == allocator);
      CHECK(pool.statistics().requested_bytes == v.capacity() * sizeof(int));
    }
  }
  vector v(std::size_t{8}, 0, allocator);
  auto const place = v.data();
  v.shrink_to_fit();
  v.assign(std::size_t{4}, 1);
  v.resize(8);
  CHECK(v.data() == place);
  rig::finish_cleanly();
}

template <template <class, class> class Kind, class Plain, class Pool>
void check_adaptors() {
  using namespace berth;
  using ordered = stream_ordered<Plain>;
  rig::stream const on;
  Pool const pool;
  check_members<Kind>(ordered{on, pool}, on, true, pool);
  check_members<Kind>(tracked<uninitialized<ordered>>{"members", ordered{on, pool}}, on, true, pool);
  check_members<Kind>(pooled<Plain>{pool}, on, false, pool);
}

doctest::skip needs_matching_machine() { return doctest::skip(has_device_system_on_gpu != rig::has_gpu()); }

}  // namespace

TEST_CASE("each member of a device_vector sees its stream's work, and keeps its allocator" *
          needs_matching_machine()) {
  check_adaptors<thrust::device_vector, berth::device_allocator<int>, berth::device_pool>();
}

TEST_CASE("each member of a host_vector sees its stream's work, and keeps its allocator" *
          needs_matching_machine()) {
  check_adaptors<thrust::host_vector, berth::pinned_allocator<int>, berth::pinned_pool>();
}

TEST_CASE("a stream_vector is made as RMM's vector is, or with a stream in place of its allocator" *
          needs_matching_machine()) {
  using vector = berth::stream_vector<int>;
  rig::stream const own;
  cudaStream_t on = own;
  struct {
    vector by_default;
  } holder;
  holder.by_default.assign(100, 1);
  vector const uploaded = thrust::host_vector<int>(3, 5);
  CHECK((holder.by_default == vector(100, 1) && vector(3).size() == 3 && uploaded[2] == 5));
  CHECK((vector(3, 0).get_allocator().stream() == nullptr && vector(3, 0).size() == 3));
  CHECK((vector(3, on).get_allocator().stream() == on && vector(3, 4, on)[2] == 4));
  berth::stream_vector<bool> const flags(3, on);
  CHECK((flags.get_allocator().stream() == on && !flags[0]));
  CHECK((berth::staging_vector<int>(3, on).get_allocator().stream() == on &&
         berth::staging_vector<int>(3, 0).size() == 3));
}

TEST_CASE("iterators and data() are for work on the stream, so they do not wait for it" *
          doctest::skip(!has_device_system_on_gpu || !rig::has_gpu())) {
  rig::stream const on;
  {
    berth::stream_vector<int> v(8, cudaStream_t{on});
    rig::delay(on, 200'000);
    CHECK((v.end() - v.begin() == 8 && v.crend() - v.crbegin() == 8 && v.data() != nullptr));
    berth::stream_vector<int> const moved = std::move(v);
  }
  CHECK(rig::is_busy(on));
  on.wait();
}
