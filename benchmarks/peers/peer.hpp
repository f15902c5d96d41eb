#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

namespace bench {

/// An allocator from a library that needs compiler flags of its own, and so is built as a plug-in. The virtual call
/// costs it about a nanosecond.
class peer {
 public:
  virtual ~peer() = default;

  virtual void* allocate(std::size_t bytes, cudaStream_t stream) = 0;
  virtual void deallocate(void* block, std::size_t bytes, cudaStream_t stream) = 0;
  /// Where the block is that this thread has just allocated.
  virtual void* address_of(void* block) const { return block; }
  /// Zero if it does not say.
  virtual std::size_t peak_reserved_bytes() const { return 0; }
  /// Makes and drops the library's own Thrust vector of int, if it has one.
  virtual void make_device_vector(std::size_t /*count*/, cudaStream_t /*stream*/) {}
  /// Likewise for containers of unwritten bytes.
  virtual void make_uvector(std::size_t /*bytes*/, cudaStream_t /*stream*/) {}
  virtual void make_cuda_buffer(std::size_t /*bytes*/, cudaStream_t /*stream*/) {}
  /// Appends a piece to such a container until it has `total_bytes`.
  virtual void append_with_doubling(void const* /*piece*/, std::size_t /*piece_bytes*/, std::size_t /*total_bytes*/,
                                    cudaStream_t /*stream*/) {}
};

}  // namespace bench

extern "C" [[gnu::visibility("default")]] bench::peer* make_peer(char const* name);
