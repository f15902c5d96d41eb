// HIP's headers cannot share a file with CUDA's, which berth's include.

#include <hip/hip_runtime_api.h>

#include <cstddef>

/// Queues slow fills of a block on a stream that is then destroyed.
bool fill_slowly_with_hip(void* block, std::size_t bytes, int value) {
  hipStream_t stream = nullptr;
  bool succeeded = hipStreamCreateWithFlags(&stream, hipStreamNonBlocking) == hipSuccess;
  for (int i = 0; i < 200; ++i) succeeded = succeeded && hipMemsetAsync(block, value, bytes, stream) == hipSuccess;
  return succeeded && hipStreamDestroy(stream) == hipSuccess;
}
