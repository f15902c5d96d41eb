#include "subjects.hpp"
#include "workloads.hpp"

#include <berth/pinned_allocator.hpp>
#include <berth/pooled.hpp>
#include <berth/stream_ordered.hpp>

#include <thrust/mr/disjoint_sync_pool.h>
#include <thrust/mr/new.h>
#include <thrust/system/cuda/experimental/pinned_allocator.h>
#include <thrust/system/cuda/memory_resource.h>

namespace bench {

namespace {

using pinned_bytes = berth::pinned_allocator<char>;

/// It ignores streams, so it hands out blocks that the GPU still reads.
struct thrust_pool : names_the_stream<thrust_pool> {
  using upstream = thrust::system::cuda::universal_host_pinned_memory_resource;
  thrust::mr::disjoint_synchronized_pool_resource<upstream, thrust::mr::new_delete_resource> pool;

  void* allocate(std::size_t bytes, cudaStream_t /*stream*/) { return pool.do_allocate(bytes).get(); }
  void deallocate(void* block, std::size_t bytes, cudaStream_t /*stream*/) {
    pool.do_deallocate(upstream::pointer{block}, bytes);
  }
};

struct malloc_host : names_the_stream<malloc_host> {
  static void* allocate(std::size_t bytes, cudaStream_t /*stream*/) {
    void* block = nullptr;
    check(cudaMallocHost(&block, bytes));
    return block;
  }
  static void deallocate(void* block, std::size_t /*bytes*/, cudaStream_t /*stream*/) { cudaFreeHost(block); }
};

/// The drop-in is pinned_allocator, so this times both. It starts and ends with an empty cache.
struct drop_in {
  drop_in() { berth::pinned_pool::get_default().trim(); }
  drop_in(drop_in const&) = delete;
  drop_in& operator=(drop_in const&) = delete;
  ~drop_in() { berth::pinned_pool::get_default().trim(); }

  static allocator_handle<thrust::cuda::experimental::pinned_allocator<char>> on(cudaStream_t /*stream*/) {
    return {};
  }
};

/// A workload's handle as a standard allocator.
template <class T, class Handle>
struct over {
  using value_type = T;
  Handle* handle;

  T* allocate(std::size_t count) { return static_cast<T*>(handle->allocate(count * sizeof(T))); }
  void deallocate(T* block, std::size_t count) { handle->deallocate(block, count * sizeof(T)); }
  bool operator==(over const& other) const { return handle == other.handle; }
  bool operator!=(over const& other) const { return handle != other.handle; }
};

std::shared_ptr<void> device_memory(std::size_t bytes) {
  void* block = nullptr;
  check(cudaMalloc(&block, bytes));
  return {block, cudaFree};
}

template <class Make>
void add_vector_jobs(std::string const& name, Make make) {
  using subject = typename decltype(make())::element_type;
  using vector = std::vector<float, over<float, handle_of<subject>>>;
  add("pinned vector/100,000 push_back/" + name, [=] {
    return job([with = std::make_shared<pair<subject>>(make(), 0)] {
      vector values{typename vector::allocator_type{&with->handle}};
      for (int i = 0; i < 100'000; ++i) values.push_back(static_cast<float>(i));
      benchmark::DoNotOptimize(values.data());
    });
  });
  add("pinned vector/fill, copy and drop 64 KiB/" + name, [=] {
    return job([with = std::make_shared<pair<subject>>(make(), 0), device = device_memory(64 * KiB)] {
      vector const values(16 * KiB, 1.0F, {&with->handle});
      check(cudaMemcpyAsync(device.get(), values.data(), 64 * KiB, cudaMemcpyDefault, with->own));
      with->own.wait();
    });
  });
}

template <class Subject>
void add_lone_blocks(std::string const& name) {
  for (std::size_t const bytes :
       {std::size_t{64}, 4 * KiB, 256 * KiB, MiB, 2 * MiB, 3 * MiB, 8 * MiB, 64 * MiB, GiB}) {
    auto const make = [bytes] { return std::make_shared<pair<Subject>>(std::make_shared<Subject>(), bytes); };
    add("pinned_allocator, warm/" + size_name(bytes) + "/" + name, make);
    add_cold("pinned_allocator, cold/" + size_name(bytes) + "/" + name, make);
  }
  // Another live block keeps the driver's chunk pinned, which is cudaMallocHost's best case.
  add("pinned_allocator, warm/4 KiB beside a live block/" + name, [] {
    auto const timed = std::make_shared<pair<Subject>>(std::make_shared<Subject>(), 4 * KiB);
    std::shared_ptr<void> const live{timed->handle.allocate(64),
                                     [timed](void* block) { timed->handle.deallocate(block, 64); }};
    return job([timed, live] { (*timed)(); });
  });
}

std::shared_ptr<void> pin(std::string const& name, std::size_t bytes) {
  if (name == "cudaMallocHost") return {malloc_host::allocate(bytes, nullptr), cudaFreeHost};
  berth::pool_options options;
  options.huge_pages = name != "berth";
  berth::pinned_pool pool{options};
  return {pool.allocate_sync(bytes), [pool, bytes](void* block) mutable { pool.deallocate_sync(block, bytes); }};
}

void add_pinning() {
  static constexpr char const* names[] = {"berth", "berth, huge_pages", "cudaMallocHost"};
  for (std::string const name : names) {
    add_cold("pinning/1 GiB, cold/" + name,
             [name] { return job([name, kept = std::shared_ptr<void>{}]() mutable { kept = pin(name, GiB); }); });
  }
  // The spread between runs hides any difference, so the three take turns.
  benchmark::RegisterBenchmark("bandwidth/256 MiB to the device, GB per s/interleaved", [](benchmark::State&
                                                                                               state) {
    auto const device = device_memory(256 * MiB);
    std::shared_ptr<void> const sources[] = {pin(names[0], 256 * MiB), pin(names[1], 256 * MiB),
                                             pin(names[2], 256 * MiB)};
    std::vector<double> rates[3];
    for ([[maybe_unused]] auto each : state) {
      for (std::size_t i = 0; i < 3; ++i) {
        auto const start = std::chrono::steady_clock::now();
        check(cudaMemcpy(device.get(), sources[i].get(), 256 * MiB, cudaMemcpyDefault));
        rates[i].push_back(
            256 * MiB / std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count());
      }
    }
    for (std::size_t i = 0; i < 3; ++i) {
      std::sort(rates[i].begin(), rates[i].end());
      state.counters[names[i]] = rates[i][rates[i].size() / 2];
    }
  })->Iterations(31);
}

}  // namespace

void add_pinned_benchmarks() {
  auto const in_group = [](std::string const& group, bool with_others) {
    return [=](std::string const& name, auto const& make) {
      add_main_workloads(group, name, make, MiB);
      if (with_others) add_other_workloads(group, name, make), add_first_calls(group, name, make);
    };
  };
  auto const make_ordered = with_new_pool(
      +[](cudaStream_t on, berth::pinned_pool& pool) { return berth::stream_ordered<pinned_bytes>{on, pool}; });
  auto const make_pooled = with_new_pool(
      +[](cudaStream_t /*on*/, berth::pinned_pool& pool) { return berth::pooled<pinned_bytes>{pool}; });

  add_lone_blocks<drop_in>("berth");
  add_lone_blocks<malloc_host>("cudaMallocHost");
  add_pinning();
  in_group("stream-ordered pinned", true)("berth", make_ordered);
  if_installed("torch", "PyTorch pinned, stream recorded", in_group("stream-ordered pinned", true));
  in_group("pooled pinned", true)("berth", make_pooled);
  in_group("pooled pinned", true)("Thrust pool", plain<thrust_pool>());
  if_installed("torch", "PyTorch pinned, no stream", in_group("pooled pinned", true));
  if_installed("rmm", "RMM pinned pool", in_group("pooled pinned", false));

  add_vector_jobs("berth, pooled", make_pooled);
  add_vector_jobs("berth, stream_ordered", make_ordered);
  add_vector_jobs("Thrust pool", plain<thrust_pool>());
}

}  // namespace bench
