// The legacy header alone. With -DBERTH_LEGACY_POOL it is instead a second file for the same program, which -DMIXED
// then uses.

#include <thrust/system/cuda/experimental/pinned_allocator.h>

#include <cstdio>

#ifdef BERTH_LEGACY_POOL

// Another element type, so that the linker cannot give both files the same functions.
void* allocate_pooled() { return thrust::cuda::experimental::pinned_allocator<char>().allocate(100); }

std::size_t pooled_bytes() {
  berth_pool_statistics now{};
  now.size = sizeof now;
  berth_pool_read_statistics(berth_pool_default(BERTH_KIND_CUDA_HOST, BERTH_CURRENT_DEVICE), &now);
  return now.requested_bytes;
}

#else

void* allocate_pooled();
std::size_t pooled_bytes();

namespace {

/// With a GPU, a block is cudaMallocHost's. Without one, there is none.
bool behaves_as_thrusts(thrust::cuda::experimental::pinned_allocator<int> allocator) {
  int devices = 0;
  bool const has_gpu = cudaGetDeviceCount(&devices) == cudaSuccess && devices > 0;
  try {
    return cudaFreeHost(allocator.allocate(10)) == cudaSuccess &&
           allocator.max_size() == ~std::size_t{0} / sizeof(int);
  } catch (std::bad_alloc const&) {
    return !has_gpu;
  }
}

}  // namespace

int main() try {
  thrust::cuda::experimental::pinned_allocator<int> allocator;
  if (behaves_as_thrusts(allocator)) std::puts("as Thrust's");
#ifdef MIXED
  void* block = allocate_pooled();
  std::size_t const before = pooled_bytes();
  allocator.deallocate(static_cast<int*>(block), 25);
  if (before == 100 && pooled_bytes() == 0) std::puts("freed in the pool");
#endif
} catch (std::exception const& error) {
  std::puts(error.what());
  return 1;
}

#endif
