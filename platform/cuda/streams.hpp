#pragma once

#include "platform/completion.hpp"
#include "platform/cuda/context.hpp"

#include <cstdint>

// Every function but explicit_stream() requires a stream that is not 0.

namespace berth::core {

/// Stream 0 means one stream or another from one source file to the next, but files share their inline functions.
/// So it is the per-thread stream if any file is built that way. That is safe for the other files too, because the
/// two default streams wait for each other.
CUstream explicit_stream(CUstream stream) noexcept;
void use_per_thread_default_streams() noexcept;

inline bool is_default_stream(CUstream stream) noexcept {
  return stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

/// True also if the driver does not answer.
inline bool may_be_capturing(CUstream stream) noexcept {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return driver().is_capturing(stream, &status) != CUDA_SUCCESS || status != CU_STREAM_CAPTURE_STATUS_NONE;
}

/// Must be asked before the stream's id, which cannot be read during a capture without destroying it.
bool is_capturing(CUstream stream);

/// The stream's context or, for a default stream, the current one, which may be null.
CUcontext get_context_of(CUstream stream);

/// The context in which a stream's work runs. A default stream gets one as it would from the runtime.
context started_context_of(CUstream stream);

/// Waits for the work queued on a stream, unless that work is only being captured.
void synchronize(CUstream stream);

/// The same, but for the legacy stream too it leaves captures valid.
void finish_stream(CUstream stream);

/// Call it before work on a working_stream(), which follows the default stream of the primary context alone.
void finish_default_stream_unless_primary();

/// A stream of this thread's for work that is waited for at once. Like a default stream, it follows the legacy
/// stream. Once a thread has used its per-thread stream, a child that it forks crashes in exit(), so this is that
/// one only in a program that uses it anyway.
CUstream working_stream(context const& owner);

/// Works within a capture too, where it adds a dependency to the graph.
void order_stream_after(CUstream stream, CUstream other);

/// As stream_order::mark.
std::shared_ptr<completion> mark_stream(void* handle, std::shared_ptr<completion> spare) noexcept;

/// An order whose mark() works in any thread and on any device, and gives null while the stream is capturing.
/// Requires a stream that is neither capturing nor the per-thread stream.
stream_order lasting_order_of(CUstream stream);

/// A stream, with all that can be learnt about it ahead of the calls that use it.
struct bound_stream {
  CUstream handle = nullptr;
  std::uint64_t id = 0;           ///< As in stream_order. Zero where it must be asked at each call.
  context owner;                  ///< For the default streams, only the device, which is negative for any.
  std::uint64_t home_thread = 0;  ///< Whose per-thread stream was meant, or zero if nothing tells.

  /// For a stream that is kept. Requires has_device().
  static bound_stream bind(CUstream stream);

  /// What the handle means here and now. Requires that the stream is not capturing.
  stream_order order() const;

  /// Whether it is a created stream whose context bind() has not checked with require_supported_context().
  bool has_unchecked_context() const noexcept { return !is_default_stream(handle) && owner.handle == nullptr; }

  /// False where a default stream's handle now names another stream than it did when it was bound, or may do so.
  bool is_at_home() const;
};

}  // namespace berth::core
