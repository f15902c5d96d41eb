// The other ways into a pool. Their peers are those of the group that gives the same safety.

#include "subjects.hpp"
#include "workloads.hpp"

#include <berth/any_allocator.hpp>
#include <berth/managed_allocator.hpp>
#include <berth/pooled.hpp>
#include <berth/smart_pointers.hpp>
#include <berth/tracked.hpp>

#include <memory_resource>

namespace bench {

namespace {

using on_stream = berth::stream_ordered<berth::device_allocator<char>>;

struct resource_calls : names_the_stream<resource_calls> {
  berth::device_pool pool;

  void* allocate(std::size_t bytes, cudaStream_t stream) { return pool.allocate(stream, bytes); }
  void deallocate(void* block, std::size_t bytes, cudaStream_t stream) { pool.deallocate(stream, block, bytes); }
};

/// It uses the default pool, which it empties first.
struct any_kind {
  any_kind() { berth::device_pool::get_default().trim(); }

  static allocator_handle<berth::any_allocator<std::byte>> on(cudaStream_t stream) {
    return {{berth::memory_kind::cuda_async, stream}};
  }
};

template <class Make>
void add_interface(std::string const& group, std::string const& name, Make make) {
  using subject = typename decltype(make())::element_type;
  add_first_calls(group, name, make);
  add(group + "/pair/" + name, [=] { return std::make_shared<pair<subject>>(make(), 4 * KiB); });
  add(group + "/small/" + name, [=] { return std::make_shared<churn<subject>>(make(), small); });
  add(group + "/8 threads/" + name, [=] { return std::make_shared<threads<subject>>(make(), 8); });
  add(group + "/16 threads/" + name, [=] { return std::make_shared<threads<subject>>(make(), 16); });
  for (std::size_t const bytes : {std::size_t{64}, GiB}) {
    add(group + "/pair of " + size_name(bytes) + "/" + name,
        [=] { return std::make_shared<pair<subject>>(make(), bytes); });
  }
}

/// One driver allocation for each block, with berth or without.
template <class Allocator, class Allocate>
void add_unpooled(std::string const& group, std::string const& driver_call, Allocate allocate) {
  for (std::size_t const bytes : {4 * KiB, 64 * MiB}) {
    add(group + "/" + size_name(bytes) + "/berth",
        [=] { return job([=] { Allocator{}.deallocate(Allocator{}.allocate(bytes), bytes); }); });
    add(group + "/" + size_name(bytes) + "/" + driver_call, [=] {
      return job([=] {
        void* block = nullptr;
        check(allocate(&block, bytes));
        cudaFree(block);
      });
    });
  }
}

void add_shared_arrays() {
  for (std::size_t const bytes : {std::size_t{64}, 4 * KiB, GiB}) {
    std::string const workload = "shared array on a stream/" + size_name(bytes);
    add(workload + "/berth", [=] {
      auto const on = std::make_shared<stream>();
      return job([=, allocator = on_stream{*on}] {
        benchmark::DoNotOptimize(berth::allocate_shared_array<char>(allocator, bytes)), void(on);
      });
    });
    add(workload + "/shared_ptr over cudaMallocAsync", [=] {
      return job([=, on = std::make_shared<stream>(), pool = std::make_shared<driver_pool>()] {
        cudaStream_t handle = *on;
        benchmark::DoNotOptimize(std::shared_ptr<void>{pool->allocate(bytes, handle),
                                                       [handle](void* block) { cudaFreeAsync(block, handle); }});
      });
    });
  }
}

}  // namespace

void add_interface_benchmarks() {
  using berth::device_pool;
  using berth::pinned_pool;
  add_interface("device", "berth, cuda::mr", plain<resource_calls>());
  add_interface("device", "berth, any_allocator", plain<any_kind>());
  add_interface("device", "berth, stream 0",
                with_new_pool(+[](cudaStream_t, device_pool& pool) { return on_stream{nullptr, pool}; }));
  add_interface("device", "berth, tracked", with_new_pool(+[](cudaStream_t on, device_pool& pool) {
                  return berth::tracked<on_stream>{"benchmark", on_stream{on, pool}};
                }));
  add_interface("pooled pinned", "berth, pmr", with_new_pool(+[](cudaStream_t, pinned_pool& pool) {
                  return std::pmr::polymorphic_allocator<char>{&pool};
                }));
  add_shared_arrays();
  add_unpooled<berth::device_allocator<char>>(
      "device_allocator", "cudaMalloc", [](void** block, std::size_t bytes) { return cudaMalloc(block, bytes); });
  add_unpooled<berth::managed_allocator<char>>(
      "managed_allocator", "cudaMallocManaged",
      [](void** block, std::size_t bytes) { return cudaMallocManaged(block, bytes); });
}

}  // namespace bench
