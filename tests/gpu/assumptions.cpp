// What berth assumes of the driver on the strength of measurements alone.

#include "../rig/subjects.hpp"

#include <berth/device_allocator.hpp>
#include <berth/managed_vector.hpp>
#include <berth/pinned_vector.hpp>
#include <berth/pooled.hpp>
#include <berth/staging_vector.hpp>

#include <cuda.h>
#include <dlfcn.h>

#include <chrono>
#include <functional>
#include <future>
#include <thread>

using namespace rig;
using namespace std::chrono_literals;

namespace {

template <class Function>
Function* driver_call(char const* name) {
  void* found = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  REQUIRE(found != nullptr);
  return reinterpret_cast<Function*>(found);
}

/// Calls prepare(), queues work of each kind in turn, and checks that what prepare() gave waits for it.
void check_waits_for_all_work(std::function<std::function<void()>()> const& prepare) {
  stream const on;
  berth::pinned_vector<char> host(256 * MiB);
  berth::device_allocator<char> allocator;
  auto const device = allocator.allocate(host.size());
  graph const slow_graph{on, [&] { delay(on); }};
  cudaEvent_t done = nullptr;
  REQUIRE_CUDA(cudaEventCreate(&done));
  auto const delay_and_mark = [done](cudaStream_t where) {
    delay(where);
    cudaEventRecord(done, where);
  };
  auto const on_the_stream = [&](auto queue) {
    return [&, queue] {
      queue();
      cudaEventRecord(done, on);
    };
  };
  std::function<void()> const kinds_of_work[] = {
      [&] { delay_and_mark(on); },
      on_the_stream([&] { cudaMemcpyAsync(device.get(), host.data(), host.size(), cudaMemcpyDefault, on); }),
      on_the_stream([&] { slow_graph.launch(on); }),
      on_the_stream([&] { cudaLaunchHostFunc(on, [](void*) { std::this_thread::sleep_for(20ms); }, nullptr); }),
      [&] { delay_and_mark(stream{}); },
      [&] { std::thread{delay_and_mark, cudaStreamPerThread}.join(); }};
  for (auto const& queue_work : kinds_of_work) {
    CAPTURE(&queue_work - kinds_of_work);
    auto const wait = prepare();
    queue_work();
    wait();
    CHECK(cudaEventQuery(done) == cudaSuccess);
  }
  cudaEventDestroy(done);
  allocator.deallocate(device, host.size());
}

}  // namespace

TEST_CASE("freeing device or managed memory waits for kernels, copies, graphs, host functions and dead streams" *
          needs_gpu()) {
  for (std::size_t const bytes : {std::size_t{1}, 4 * MiB}) {
    for (bool const is_managed : {false, true}) {
      check_waits_for_all_work([=] {
        void* block = nullptr;
        REQUIRE_CUDA(is_managed ? cudaMallocManaged(&block, bytes) : cudaMalloc(&block, bytes));
        return [block] { cudaFree(block); };
      });
    }
  }
}

TEST_CASE("unloading a module waits for the same work" * needs_gpu()) {
  check_waits_for_all_work([] {
    CUmodule module = nullptr;
    char const* empty = ".version 7.0\n.target sm_75\n.address_size 64\n";
    REQUIRE(driver_call<CUresult(CUmodule*, void const*)>("cuModuleLoadData")(&module, empty) == CUDA_SUCCESS);
    return [module] { driver_call<CUresult(CUmodule)>("cuModuleUnload")(module); };
  });
}

TEST_CASE("a waiting free and a background fence hold up no other thread's launch" * needs_gpu()) {
  if (!is_isolated()) return;
  stream const gated;
  stream const other;
  delay(other, 1);
  auto values = std::make_unique<berth::pinned_vector<char>>(MiB);
  berth::pinned_pool pool;
  void* large = pool.allocate(64 * MiB);
  std::promise<void> opened;
  auto const gate = [](void* promise) { static_cast<std::promise<void>*>(promise)->get_future().wait_for(10s); };
  REQUIRE_CUDA(cudaLaunchHostFunc(gated, gate, &opened));
  pool.deallocate(large, 64 * MiB);
  auto freeing = std::async(std::launch::async, [&values] { values.reset(); });
  CHECK(freeing.wait_for(100ms) == std::future_status::timeout);
  delay(other, 1);
  other.wait();
  CHECK(is_busy(gated));  // So the launch did not have to wait for the gate to give up.
  opened.set_value();
  gated.wait();
}

TEST_CASE("a forked child can read pinned pages, and CUDA takes them for pinned memory" * needs_gpu()) {
  stream const on;
  berth::staging_vector<int> const staged(
      MiB, 7, berth::stream_ordered<berth::pinned_allocator<int>>{on, berth::pinned_pool{}});
  cudaPointerAttributes attributes{};
  REQUIRE_CUDA(cudaPointerGetAttributes(&attributes, &staged.back()));
  CHECK((attributes.type == cudaMemoryTypeHost && attributes.devicePointer == &staged.back()));
  CHECK(status_of_forked([&] { return staged.back() == 7 ? 0 : 1; }) == 0);
}

TEST_CASE("asking whether there is a device, and making a pool, make no context" * needs_gpu()) {
  if (!is_isolated()) return;
  CHECK(berth::has_device());
  berth::pinned_pool const pinned;
  berth::device_pool const device;
  unsigned flags = 0;
  int is_active = 1;
  driver_call<CUresult(CUdevice, unsigned*, int*)>("cuDevicePrimaryCtxGetState")(0, &flags, &is_active);
  CHECK(is_active == 0);
}

TEST_CASE("pooled memory stands in for the driver's: textures, RDMA, and a thread that has done nothing else" *
          needs_gpu()) {
  auto* const attribute = driver_call<CUresult(void*, CUpointer_attribute, CUdeviceptr)>("cuPointerGetAttribute");
  auto const is_rdma_capable = [attribute](void* start) {
    int capable = 0;
    attribute(&capable, CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE, reinterpret_cast<CUdeviceptr>(start));
    return capable != 0;
  };
  void* control = nullptr;
  REQUIRE_CUDA(cudaMalloc(&control, 8 * MiB));
  FOR_EACH_SUBJECT(kind, on_gpu_only) {
    auto const from = kind.make(nullptr);
    block const blocks[] = {{from, 100}, {from, 100}, {from, 8 * MiB}};
    CHECK(is_rdma_capable(blocks[2].get()) == is_rdma_capable(control));
    cudaResourceDesc resource{};
    resource.resType = cudaResourceTypeLinear;
    resource.res.linear = {blocks[1].get(), {32, 0, 0, 0, cudaChannelFormatKindFloat}, 100};
    cudaTextureDesc const sampling{};
    cudaTextureObject_t texture = 0;
    CHECK(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr) == cudaSuccess);
    cudaDestroyTextureObject(texture);
    std::thread{[&] {
      block const fresh{from, 100};
      auto* const fill = driver_call<CUresult(CUdeviceptr, unsigned char, std::size_t)>("cuMemsetD8_v2");
      CHECK(fill(reinterpret_cast<CUdeviceptr>(fresh.get()), 0, 100) == CUDA_SUCCESS);
      cudaDeviceSynchronize();
    }}.join();
  }
  cudaFree(control);
}

TEST_CASE("pinned memory is pinned, and a device_allocator block can be shared between processes" * needs_gpu()) {
  berth::pinned_vector<int> const pinned(100);
  cudaPointerAttributes attributes{};
  REQUIRE_CUDA(cudaPointerGetAttributes(&attributes, pinned.data()));
  CHECK((attributes.type == cudaMemoryTypeHost && attributes.devicePointer == pinned.data()));

  berth::device_allocator<int> allocator;
  auto const block = allocator.allocate(100);
  cudaIpcMemHandle_t handle{};
  CHECK(cudaIpcGetMemHandle(&handle, block.get()) == cudaSuccess);
  allocator.deallocate(block, 100);
}

TEST_CASE("prefetch and advise reach the driver, for one container alone and not its successor" * needs_gpu()) {
  berth::managed_vector<int> const values(MiB);
  berth::managed_vector<int> const other(MiB);
  auto const attribute = [](auto const& container, cudaMemRangeAttribute which) {
    int value = -9;
    REQUIRE_CUDA(cudaMemRangeGetAttribute(&value, sizeof value, which, container.data(), 4 * MiB));
    return value;
  };
  berth::advise(values, cudaMemAdviseSetReadMostly);
  berth::prefetch(values, 0);
  finish_cleanly();
  CHECK(attribute(values, cudaMemRangeAttributeReadMostly) == 1);
  CHECK(attribute(other, cudaMemRangeAttributeReadMostly) == 0);
  CHECK(attribute(values, cudaMemRangeAttributeLastPrefetchLocation) == 0);

  using pooled_vector = std::vector<int, berth::pooled<berth::managed_allocator<int>>>;
  berth::managed_pool const pool{limited_to(4 * MiB)};
  berth::advise(pooled_vector(MiB, pool), cudaMemAdviseSetReadMostly);
  CHECK(attribute(pooled_vector(MiB, pool), cudaMemRangeAttributeReadMostly) == 0);
}
