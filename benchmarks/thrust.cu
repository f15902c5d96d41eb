#include "subjects.hpp"

#include <berth/par.hpp>
#include <berth/stream_vector.hpp>
#include <berth/uninitialized.hpp>

#include <thrust/sort.h>
#include <thrust/tabulate.h>
#include <cub/device/device_radix_sort.cuh>

namespace bench {

namespace {

constexpr int count = 1'000'000;

struct scramble {
  __host__ __device__ int operator()(int index) const {
    return static_cast<int>(static_cast<unsigned>(index) * 2654435761U);
  }
};

/// Radix sort takes as long on sorted keys, so they are scrambled only once.
struct keys_on_stream {
  stream own;
  thrust::device_vector<int> keys = thrust::device_vector<int>(count);

  keys_on_stream() { thrust::tabulate(keys.begin(), keys.end(), scramble{}); }
};

/// The kernels of thrust::sort alone, on storage that is already there.
struct sort_kernels : keys_on_stream {
  thrust::device_vector<int> other = thrust::device_vector<int>(count);
  thrust::device_vector<char> storage = thrust::device_vector<char>(16 * MiB);

  void operator()() {
    std::size_t bytes = storage.size();
    cub::DoubleBuffer<int> buffers{keys.data().get(), other.data().get()};
    check(cub::DeviceRadixSort::SortKeys(storage.data().get(), bytes, buffers, count, 0, 32, own));
    own.wait();
  }
};

/// Gives Thrust the same storage each time, which leaves only Thrust's own work.
struct storage_at_hand {
  using value_type = char;
  thrust::device_vector<char> storage = thrust::device_vector<char>(16 * MiB);

  char* allocate(std::ptrdiff_t /*bytes*/) { return storage.data().get(); }
  void deallocate(char* /*block*/, std::size_t /*bytes*/) {}
};

template <class MakePolicy>
void add_sort(std::string const& name, MakePolicy policy) {
  add("thrust::sort/1,000,000 int/" + name, [=] {
    return job([=, with = std::make_shared<keys_on_stream>()] {
      thrust::sort(policy(with->own), with->keys.begin(), with->keys.end());
    });
  });
}

template <class Allocator>
void add_vector(std::string const& name) {
  add("device_vector/1,000,000 int, made and dropped/" + name, [] {
    auto const on = std::make_shared<stream>();
    return job(
        [on, allocator = Allocator{*on}] { thrust::device_vector<int, Allocator> const values(count, allocator); });
  });
}

}  // namespace

void add_thrust_benchmarks() {
  using on_stream = berth::stream_vector<int>::allocator_type;
  add_vector<berth::uninitialized<on_stream>>("berth, uninitialized");
  add_vector<on_stream>("berth, zeroed");
  add("device_vector/1,000,000 int, made and dropped/Thrust's default",
      [] { return job([] { thrust::device_vector<int> const values(count); }); });
  if_installed("rmm", "RMM pool", [](std::string const& name, auto const& make) {
    add("device_vector/1,000,000 int, made and dropped/" + name, [=] {
      return job([on = std::make_shared<stream>(), rmm = make()] { rmm->target->make_device_vector(count, *on); });
    });
  });

  add_sort("berth", [](cudaStream_t on) { return berth::par(on); });
  add_sort("Thrust's default", [](cudaStream_t on) { return thrust::cuda::par.on(on); });
  add_sort("Thrust alone", [at_hand = std::make_shared<storage_at_hand>()](cudaStream_t on) {
    return thrust::cuda::par(*at_hand).on(on);
  });
  add("thrust::sort/1,000,000 int/kernels alone", plain<sort_kernels>());
}

}  // namespace bench
