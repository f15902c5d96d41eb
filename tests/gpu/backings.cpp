// What other libraries ask the real driver about a pool's memory.

#include "../sharing/pools.hpp"

#include <cuda.h>
#include <dlfcn.h>
#include <sys/socket.h>
#include <unistd.h>

#include <thread>

using namespace rig;

namespace {

template <class Value>
Value attribute_of(void const* pointer, CUpointer_attribute attribute) {
  using getter = CUresult (*)(void*, CUpointer_attribute, CUdeviceptr);
  static auto const get =
      reinterpret_cast<getter>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuPointerGetAttribute"));
  Value value{};
  REQUIRE(get(&value, attribute, reinterpret_cast<CUdeviceptr>(pointer)) == CUDA_SUCCESS);
  return value;
}

char* range_start(void const* pointer) {
  return attribute_of<char*>(pointer, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR);
}

berth::device_pool pool_of(berth::backing backing) {
  berth::pool_options options;
  options.backing = backing;
  return berth::device_pool{options};
}

struct ipc_block {
  cudaIpcMemHandle_t slab;
  std::ptrdiff_t offset;
};

}  // namespace

TEST_CASE("device memory is fit for RDMA wherever cudaMalloc's is" * needs_gpu()) {
  auto const is_capable = [](void const* pointer) {
    return attribute_of<unsigned>(pointer, CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE) != 0;
  };
  void* plain = nullptr;
  REQUIRE_CUDA(cudaMalloc(&plain, 4 * MiB));
  for (auto pool : {berth::device_pool{}, pool_of(berth::backing::slabs), shareable()}) {
    void* const block = pool.allocate_sync(4 * MiB);
    CHECK(is_capable(block) == is_capable(plain));
    pool.deallocate_sync(block, 4 * MiB);
  }
  cudaFree(plain);
}

TEST_CASE("another process opens a slab's blocks with cudaIpcOpenMemHandle" * needs_gpu()) {
  partner const other;
  stream const on;
  auto pool = pool_of(berth::backing::slabs);
  std::vector<std::pair<char*, std::size_t>> blocks;
  for (std::size_t const bytes : {KiB, 100 * KiB, 2 * MiB, 3 * MiB, GiB}) {
    auto const value = static_cast<std::uint32_t>(bytes);
    ipc_block message{};
    if (partner::is_second()) {
      REQUIRE(recv(other.socket(), &message, sizeof message, MSG_WAITALL) == sizeof message);
      void* slab = nullptr;
      REQUIRE_CUDA(cudaIpcOpenMemHandle(&slab, message.slab, cudaIpcMemLazyEnablePeerAccess));
      verify(on, static_cast<char*>(slab) + message.offset, bytes, value);
      on.wait();
      REQUIRE_CUDA(cudaIpcCloseMemHandle(slab));
      other.signal();
      continue;
    }
    char* const block = blocks.emplace_back(static_cast<char*>(pool.allocate_sync(bytes)), bytes).first;
    CHECK(block + bytes <= range_start(block) + attribute_of<std::size_t>(block, CU_POINTER_ATTRIBUTE_RANGE_SIZE));
    CHECK((range_start(block) == range_start(blocks.front().first)) == (bytes < MiB));
    stamp(on, block, bytes, value);
    on.wait();
    REQUIRE_CUDA(cudaIpcGetMemHandle(&message.slab, block));
    message.offset = block - range_start(block);
    REQUIRE(write(other.socket(), &message, sizeof message) == sizeof message);
    other.await();
  }
  for (auto const& [block, bytes] : blocks) pool.deallocate_sync(block, bytes);
  finish_cleanly();
}

// Only a measurement says that the driver has stopped a process's kernels by the time that it has ended, and that
// it has not if a child lives on.
TEST_CASE("a killed receiver's kernels have stopped by the time that its block is reused" * needs_gpu()) {
  for (char const* setting : {"FORKS=never", "FORKS=before", "FORKS=after"}) {
    partner other{SOCK_STREAM, setting};
    stream const on;
    if (partner::is_second()) {
      auto const fork_if = [](std::string const& when) {
        if (std::getenv("FORKS") == when && fork() == 0) sleep(1), _exit(0);
      };
      fork_if("before");
      berth::shared_block const block = berth::receive_block_async(other.socket(), on);
      fork_if("after");
      for (int round = 0;; ++round) {
        delay(on, 200);
        stamp(on, block.data(), block.size(), 2);
        if (round == 300) other.signal();
      }
    }
    auto pool = shareable<berth::pinned_pool>(2 * MiB);
    send_stamped(other.socket(), pool, on, 2 * MiB, 1);
    other.await();
    std::thread killer{[&other] { other.kill(); }};
    void* const reused = pool.allocate_sync(2 * MiB);
    stamp_from_host(reused, 2 * MiB, 3);
    killer.join();
    usleep(100'000);
    verify(on, reused, 2 * MiB, 3);
    pool.deallocate_sync(reused, 2 * MiB);
    INFO(std::string{setting});
    finish_cleanly();
  }
}
