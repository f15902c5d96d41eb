#include "../rig/cuda_objects.hpp"

#include <berth/managed_allocator.hpp>
#include <berth/on_device.hpp>
#include <berth/pooled.hpp>
#include <berth/smart_pointers.hpp>

#include <numeric>

using namespace berth;

namespace {

__device__ int constructed = 0;
__device__ int destroyed = 0;

/// Constructions and destructions on the device since the last call.
std::pair<int, int> take_counts() {
  std::pair<int, int> counts;
  int const zero = 0;
  REQUIRE_CUDA(cudaDeviceSynchronize());
  REQUIRE_CUDA(cudaMemcpyFromSymbol(&counts.first, constructed, sizeof zero));
  REQUIRE_CUDA(cudaMemcpyFromSymbol(&counts.second, destroyed, sizeof zero));
  REQUIRE_CUDA(cudaMemcpyToSymbol(constructed, &zero, sizeof zero));
  REQUIRE_CUDA(cudaMemcpyToSymbol(destroyed, &zero, sizeof zero));
  REQUIRE_CUDA(cudaDeviceSynchronize());
  return counts;
}

struct counted {
  __host__ __device__ counted(int value = 5) : value(value) {
#ifdef __CUDA_ARCH__
    atomicAdd(&constructed, 1);
#endif
  }
  __host__ __device__ counted(counted const& other) : counted(other.value) {}
  __host__ __device__ ~counted() {
#ifdef __CUDA_ARCH__
    atomicAdd(&destroyed, 1);
#endif
  }

  int value;
};

template <int Number>
struct base {
  __device__ virtual int answer() const { return Number; }
  long padding = Number;
};

struct derived : base<1>, base<2>, virtual base<3> {
  __device__ derived(int a, long b, char c) : member(static_cast<int>(a + b + c)) {}
  __device__ int answer() const override { return member.value; }
  counted member;
};

struct simply_derived : base<1>, base<2> {
  __device__ int answer() const override { return member.value; }
  counted member;
};

struct spoiler {
  __device__ ~spoiler() { word = 0; }
  std::uint32_t volatile word;
};

template <class Base>
__global__ void ask(Base const* object, int* answer) {
  *answer = object->answer();
}

template <class Base>
int answer_of(Base const* object, cudaStream_t on) {
  auto const answer = make_device_unique<int>();
  ask<<<1, 1, 0, on>>>(object, answer.get());
  return rig::read(answer.get(), 1, on)[0];
}

template <class Allocator>
void check_conversions(Allocator const& allocator, cudaStream_t on) {
  {
    unique_ptr<base<2>, Allocator> const second = allocate_unique<derived>(allocator, 1, 2L, '\3');
    unique_ptr<base<3>, Allocator> const third = allocate_unique<derived>(allocator, 2, 2L, '\3');
    std::shared_ptr<base<3>> const from_unique = allocate_unique<derived>(allocator, 3, 2L, '\3');
    std::shared_ptr<derived> const whole = berth::allocate_shared<derived>(allocator, 4, 2L, '\3');
    std::shared_ptr<base<2>> const plain = berth::allocate_shared<simply_derived>(allocator);
    std::shared_ptr<base<3>> const cast = device_pointer_cast<base<3>>(whole);
    CHECK(answer_of(second.get(), on) == 6);
    CHECK(answer_of(third.get(), on) == 7);
    CHECK(answer_of(from_unique.get(), on) == 8);
    CHECK(answer_of(cast.get(), on) == 9);
    CHECK(answer_of(plain.get(), on) == 5);
    CHECK(whole.use_count() == 2);
  }
  CHECK(take_counts() == std::pair{5, 5});
}

template <class Allocator>
void check_arrays(Allocator const& allocator, cudaStream_t on, bool on_device) {
  constexpr int count = 300;
  std::vector<short> host(count);
  std::iota(host.begin(), host.end(), 0);
  auto const device = allocate_unique_array<short>(device_allocator<char>{}, count, host.data());
  auto const last = [on](auto const& owner) {
    return rig::read(reinterpret_cast<int const*>(owner.get()), count, on).back();
  };
  CHECK(last(allocate_unique_array<counted>(allocator, count)) == 5);
  CHECK(last(allocate_shared_array<counted>(allocator, count, 0)) == 0);
  CHECK(last(allocate_unique_array<counted>(allocator, count, host.data())) == count - 1);
  CHECK(last(allocate_shared_array<counted>(allocator, count, device.get())) == count - 1);
  CHECK(take_counts() == (on_device ? std::pair{4 * count, 4 * count} : std::pair{0, 0}));
  CHECK(last(allocate_unique_array<int>(allocator, count, 7)) == 7);
  CHECK(last(allocate_unique_array<int>(allocator, count, host.data())) == count - 1);
  CHECK(last(allocate_unique_array<int>(allocator, count, device.get())) == count - 1);
}

}  // namespace

TEST_CASE("virtual calls work through converted owners, and each object is destroyed once" * rig::needs_gpu()) {
  rig::stream const on;
  device_pool const pool;
  check_conversions(device_allocator<char>{}, on);
  check_conversions(pooled<device_allocator<char>>{pool}, on);
  check_conversions(stream_ordered<device_allocator<char>>{on, pool}, on);
  check_conversions(on_device<managed_allocator<char>>{}, on);
  CHECK(pool.statistics().requested_bytes == 0);
}

TEST_CASE("every form of array works over every CUDA kind, with kernels" * rig::needs_gpu()) {
  rig::stream const on;
  check_arrays(device_allocator<char>{}, on, true);
  check_arrays(stream_ordered<device_allocator<char>>{on}, on, true);
  check_arrays(pinned_allocator<char>{}, on, false);
  for (auto const kind :
       {memory_kind::cuda, memory_kind::cuda_async, memory_kind::cuda_uva, memory_kind::cuda_host}) {
    INFO(doctest::String{name(kind)});
    check_arrays(any_allocator<char>{kind, on}, on, !host_accessible(kind));
  }
}

TEST_CASE("on a stream, construction, destruction and the free are queued with no wait" * rig::needs_gpu()) {
  rig::stream const on;
  stream_ordered<device_allocator<char>> const allocator{on};
  allocate_unique<counted>(allocator, 1).reset();  // Loading a kernel may wait.
  rig::delay(on, 100'000);
  allocate_unique<counted>(allocator, 1).reset();
  CHECK(rig::is_busy(on));
  CHECK(take_counts() == std::pair{2, 2});
}

TEST_CASE("without a stream, an object is destroyed only after the work that uses it" * rig::needs_gpu()) {
  rig::stream const on;
  for (int round = 0; round < 2; ++round) {
    auto const object = make_device_unique<spoiler>();
    rig::stamp(on, object.get(), 4, 1);
    rig::delay(on);
    rig::verify(on, object.get(), 4, 1);
  }
  rig::finish_cleanly();
}

TEST_CASE("an owner dies quietly after a reset" * rig::needs_gpu()) {
  if (!rig::is_isolated()) return;
  auto old = make_device_shared<counted>(1);
  rig::reset_device();
  auto const fresh = make_device_shared<counted>(2);
  old.reset();
  CHECK(rig::read(reinterpret_cast<int const*>(fresh.get()), 1)[0] == 2);
  auto const [made, gone] = take_counts();
  CHECK(made == 1);
  CHECK(gone == 0);
}
