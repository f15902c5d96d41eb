#pragma once

#include "platform/cuda/streams.hpp"
#include "pool/pool.hpp"

// Calls on a CUDA stream. Each works out what the stream is doing, and so which order the block is in.
// They require a pool that is not inherited, and bytes > 0 or a block that is not null.

namespace berth::core {

void* allocate_on_any_stream(pool& from, bound_stream const& stream, std::size_t bytes, std::size_t alignment);
void deallocate_on_any_stream(pool& to, bound_stream const& stream, void* block, std::size_t bytes) noexcept;

/// As pool::remap.
void* remap_on(pool& owner, bound_stream const& stream, extent block, std::size_t bytes, std::size_t address_bytes);

/// Whether `stream` is capturing, and a live block was allocated outside that capture.
bool predates_capture(pool& owner, void* block, CUstream stream);

/// Says that `stream` uses a live block too.
void record_use(pool& owner, void* block, CUstream stream);

/// The same for a stream that outlives the block. Does nothing unless a block of this pool starts there.
void record_lasting_use(pool& owner, void* block, CUstream stream);

inline void* allocate_on(pool& from, bound_stream const& stream, std::size_t bytes, std::size_t alignment) {
  // A live stream shows that its context has not been reset, so a pool in the same context need not ask.
  if (stream.id != 0 && stream.owner.id == from.home_id() && bytes <= max_bytes &&
      !may_be_capturing(stream.handle)) {
    return from.allocate(bytes, alignment, {stream.id, stream.handle, mark_stream});
  }
  return allocate_on_any_stream(from, stream, bytes, alignment);
}

// After an exit or a reset the stream may be gone, and must not be touched.
inline void deallocate_on(pool& to, bound_stream const& stream, void* block, std::size_t bytes) noexcept {
  if (stream.id != 0 && stream.owner.id == to.home_id() && !process::is_exiting() && stream.owner.is_alive() &&
      !may_be_capturing(stream.handle)) {
    return to.deallocate(block, bytes, {stream.id, stream.handle, mark_stream});
  }
  deallocate_on_any_stream(to, stream, block, bytes);
}

}  // namespace berth::core
