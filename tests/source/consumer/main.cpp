#include <thrust/system/cuda/experimental/pinned_allocator.h>

#include <berth/version.h>
#include <berth/pinned_allocator.hpp>
#include <berth/pooled.hpp>

#include <cstdio>
#include <vector>

static_assert(BERTH_VERSION >= 200);

int main() try {
  std::vector<int, thrust::cuda::experimental::pinned_allocator<int>> const old_style(100, 40);
  std::vector<int, berth::pooled<berth::pinned_allocator<int>>> const pooled(100, 2);
  std::printf("%d\n", old_style.back() + pooled.back());
  return 0;
} catch (std::exception const& error) {
  std::puts(error.what());
  return 1;
}
