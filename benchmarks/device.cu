#include "subjects.hpp"
#include "traces.hpp"

#include <berth/device_allocator.hpp>
#include <berth/stream_ordered.hpp>

#include <cub/util_allocator.cuh>

namespace bench {

namespace {

__global__ void spin(long long cycles) {
  for (long long const start = clock64(); clock64() - start < cycles;) {
  }
}

/// With powers of two up to 2 GiB, and no bound on what it keeps.
struct cub_cache : names_the_stream<cub_cache> {
  cub::CachingDeviceAllocator cache{2, 8, 31};

  void* allocate(std::size_t bytes, cudaStream_t stream) {
    void* block = nullptr;
    check(cache.DeviceAllocate(&block, bytes, stream));
    return block;
  }
  void deallocate(void* block, std::size_t /*bytes*/, cudaStream_t /*stream*/) { cache.DeviceFree(block); }
  static std::size_t peak_reserved_bytes() { return 0; }
};

}  // namespace

void keep_gpu_busy(cudaStream_t on, int microseconds) { spin<<<1, 1, 0, on>>>(microseconds * 1900LL); }

void add_device_benchmarks() {
  auto const add_subject = [](std::string const& name, auto const& make) {
    add_main_workloads("device", name, make, 16 * MiB);
    add_other_workloads("device", name, make);
    add_traces(name, make);
    if (name.rfind("RMM", 0) != 0) add_first_calls("device", name, make);  // RMM starts with its memory.
  };
  auto const make_berth = with_new_pool(+[](cudaStream_t on, berth::device_pool& pool) {
    return berth::stream_ordered<berth::device_allocator<char>>{on, pool};
  });
  add_subject("berth", make_berth);
  add_subject("cudaMallocAsync", plain<driver_pool>());
  add_subject("CUB", plain<cub_cache>());
  for (char const* name : {"RMM pool", "RMM arena"}) if_installed("rmm", name, add_subject);
  if_installed("rmm", "RMM pool, grown", [](std::string const& name, auto const& make) { add_traces(name, make); });
  for (char const* name : {"PyTorch", "PyTorch, expandable"}) if_installed("torch", name, add_subject);

  for (std::size_t const live : {1000, 1'000'000}) {
    add("scaling/" + std::to_string(live) + " live blocks/berth", [=] {
      return std::make_shared<churn<decltype(make_berth())::element_type>>(make_berth(),
                                                                           churn_shape{live, 256, 4 * KiB});
    });
  }
}

}  // namespace bench
