// A page changes address between two kernels, of which the second is launched before the first has ended.

#include "../rig/cuda_objects.hpp"

#include <berth/device_pool.hpp>

namespace {

__global__ void write_then_check(unsigned* words, std::size_t count, unsigned value, unsigned* wrong) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  std::size_t const stride = std::size_t{gridDim.x} * blockDim.x;
  auto* const seen = static_cast<unsigned volatile*>(words);
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) seen[i] = value;
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) {
    if (seen[i] != value) *wrong = 1;
  }
}

bool can_launch_early() {
  cudaFuncAttributes built{};
  return rig::has_gpu() && cudaFuncGetAttributes(&built, write_then_check) == cudaSuccess && built.ptxVersion >= 90;
}

}  // namespace

TEST_CASE("pages that move stay right under programmatic dependent launch" * rig::needs_gpu()) {
  using rig::MiB;
  rig::stream const on;
  berth::device_pool pool;
  auto* const wrong = static_cast<unsigned*>(pool.allocate(cudaStream_t{on}, sizeof(unsigned)));
  REQUIRE_CUDA(cudaMemsetAsync(wrong, 0, sizeof(unsigned), on));
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t const launch{dim3(64), dim3(256), 0, on, &early, can_launch_early() ? 1U : 0U};

  // Each plug leaves a hole too small for the next block, whose pages must then come from that hole.
  std::vector<void*> plugs;
  for (unsigned round = 0; round < 200; ++round) {
    std::size_t const bytes = (128 + round % 4 * 16) * MiB;
    auto* const words = static_cast<unsigned*>(pool.allocate(cudaStream_t{on}, bytes));
    if (round < 4) plugs.push_back(pool.allocate(cudaStream_t{on}, 65 * MiB));
    REQUIRE_CUDA(cudaLaunchKernelEx(&launch, write_then_check, words, bytes / sizeof(unsigned), round, wrong));
    pool.deallocate(cudaStream_t{on}, words, bytes);
  }
  CHECK(rig::read(wrong, 1, on).front() == 0);
  if (!rig::under_compute_sanitizer()) CHECK(pool.statistics().peak_reserved_bytes < 600 * MiB);
  for (void* each : plugs) pool.deallocate(cudaStream_t{on}, each, 65 * MiB);
  pool.deallocate(cudaStream_t{on}, wrong, sizeof(unsigned));
}
