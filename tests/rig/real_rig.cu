// Blocks start on multiples of 256 bytes, so any two that overlap share a word that is stamped.

#include "cuda_objects.hpp"

#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <utility>

namespace {

constexpr std::size_t stride = 256 / sizeof(std::uint32_t);

__global__ void spin(long long cycles) {
  for (long long const start = clock64(); clock64() - start < cycles;) {
  }
}

__global__ void write_stamps(std::uint32_t* words, std::size_t count, std::uint32_t value) {
  for (std::size_t i = (blockIdx.x * blockDim.x + threadIdx.x) * stride; i < count;
       i += stride * gridDim.x * blockDim.x) {
    words[i] = value;
  }
}

__global__ void check_stamps(std::uint32_t const* words, std::size_t count, std::uint32_t value, int* wrong) {
  for (std::size_t i = (blockIdx.x * blockDim.x + threadIdx.x) * stride; i < count;
       i += stride * gridDim.x * blockDim.x) {
    if (words[i] != value) *wrong = 1;
  }
}

__global__ void write_one(char* byte) { *byte = 1; }

unsigned blocks_for(std::size_t bytes) {
  return static_cast<unsigned>(std::min<std::size_t>(bytes / (256 * 256) + 1, 128));
}

/// Host memory that kernels can set, and that outlives a reset.
int* wrong_flag() {
  static auto* const page =
      static_cast<int*>(mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  return page;
}

std::atomic<bool> is_ready{false};

/// Loading a kernel or registering memory can wait for the device, which would spoil a test's delay.
void prepare() {
  static std::mutex mutex;
  if (is_ready) return;
  std::lock_guard const lock{mutex};
  if (is_ready) return;
  rig::relaxed_mode const relaxed;
  cudaFuncAttributes unused{};
  cudaFuncGetAttributes(&unused, spin);
  cudaFuncGetAttributes(&unused, write_stamps);
  cudaFuncGetAttributes(&unused, check_stamps);
  cudaError_t const result =
      cudaHostRegister(wrong_flag(), 4096, cudaHostRegisterPortable | cudaHostRegisterMapped);
  REQUIRE_CUDA(result);
  static int const at_exit = std::atexit([] { is_ready ? cudaHostUnregister(wrong_flag()) : cudaSuccess; });
  static_cast<void>(at_exit);
  is_ready = true;
}

/// The tests link no driver, so that they also run without one.
#define DRIVER_STRING(name) #name
#define DRIVER(name) \
  reinterpret_cast<decltype(&(name))>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), DRIVER_STRING(name)))

std::function<void()> destroy_extra_context;

}  // namespace

bool rig::is_simulated() { return false; }

bool rig::has_gpu() {
  static bool const found = [] {
    int count = 0;
    return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
  }();
  return found;
}

void rig::delay(cudaStream_t stream, int microseconds) {
  if (!has_gpu()) return;
  prepare();
  spin<<<1, 1, 0, stream>>>(microseconds * 1900LL);
}

void rig::launch_programmatic(cudaStream_t stream) {
  prepare();
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attribute.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t const configuration{dim3(1), dim3(1), 0, stream, &attribute, 1};
  REQUIRE_CUDA(cudaLaunchKernelEx(&configuration, spin, 0LL));
}

bool rig::can_create(context_kind /*kind*/) { return has_gpu() && CUDA_VERSION >= 13000; }

rig::extra_context::extra_context([[maybe_unused]] context_kind kind) {
#if CUDA_VERSION >= 13000
  prepare();
  CUcontext context = nullptr;
  if (kind == context_kind::created) {
    REQUIRE(DRIVER(cuCtxCreate)(&context, nullptr, 0, 0) == CUDA_SUCCESS);
    destroy_extra_context = [context] { DRIVER(cuCtxDestroy)(context); };
  } else {
    CUdevResource whole_device{};
    CUdevResource partition{};
    unsigned partition_count = 1;
    CUdevResourceDesc description = nullptr;
    CUgreenCtx green = nullptr;
    REQUIRE(DRIVER(cuDeviceGetDevResource)(0, &whole_device, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS);
    REQUIRE(DRIVER(cuDevSmResourceSplitByCount)(&partition, &partition_count, &whole_device, nullptr, 0, 8) ==
            CUDA_SUCCESS);
    REQUIRE(DRIVER(cuDevResourceGenerateDesc)(&description, &partition, 1) == CUDA_SUCCESS);
    REQUIRE(DRIVER(cuGreenCtxCreate)(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM) == CUDA_SUCCESS);
    REQUIRE(DRIVER(cuCtxFromGreenCtx)(&context, green) == CUDA_SUCCESS);
    REQUIRE(DRIVER(cuCtxPushCurrent)(context) == CUDA_SUCCESS);
    destroy_extra_context = [green] { DRIVER(cuGreenCtxDestroy)(green); };
  }
#endif
}

rig::extra_context::~extra_context() {
  cudaDeviceSynchronize();
  CUcontext context = nullptr;
  DRIVER(cuCtxPopCurrent)(&context);
  destroy_extra_context();
}

bool rig::is_busy(cudaStream_t stream) {
  bool const busy = cudaStreamQuery(stream) == cudaErrorNotReady;
  cudaGetLastError();
  return busy;
}

void rig::let_run(cudaStream_t /*stream*/, std::size_t /*steps*/) {}

void rig::stamp(cudaStream_t stream, void* block, std::size_t bytes, std::uint32_t value) {
  if (!has_gpu()) return stamp_from_host(block, bytes, value);
  prepare();
  write_stamps<<<blocks_for(bytes), 256, 0, stream>>>(static_cast<std::uint32_t*>(block), bytes / 4, value);
}

void rig::verify(cudaStream_t stream, void const* block, std::size_t bytes, std::uint32_t value) {
  auto const* words = static_cast<std::uint32_t const*>(block);
  if (has_gpu()) {
    prepare();
    check_stamps<<<blocks_for(bytes), 256, 0, stream>>>(words, bytes / 4, value, wrong_flag());
    return;
  }
  for (std::size_t i = 0; i < bytes / 4; i += stride) {
    if (words[i] != value) *wrong_flag() = 1;
  }
}

void rig::write_byte(cudaStream_t stream, void* block, std::size_t offset) {
  write_one<<<1, 1, 0, stream>>>(static_cast<char*>(block) + offset);
}

void rig::stamp_from_host(void* block, std::size_t bytes, std::uint32_t value) {
  for (std::size_t i = 0; i < bytes / 4; i += stride) static_cast<std::uint32_t*>(block)[i] = value;
}

std::vector<std::string> rig::take_faults() {
  if (std::exchange(*wrong_flag(), 0) == 0) return {};
  return {"a block lost its stamp"};
}

rig::no_waiting::no_waiting(bool /*applies*/) {}

rig::no_waiting::~no_waiting() {}  // NOLINT(modernize-use-equals-default): the simulator's is not trivial.

void rig::crash_a_kernel() {
  write_stamps<<<1, 1>>>(nullptr, 1, 0);
  REQUIRE(cudaDeviceSynchronize() == cudaErrorIllegalAddress);
}

void rig::reset_device() {
  REQUIRE_CUDA(cudaSetDevice(0));  // A thread that has no context would reset nothing.
  REQUIRE_CUDA(cudaDeviceReset());
  is_ready = false;
}
