#pragma once

#include "platform/capture.hpp"
#include "platform/cuda/context.hpp"
#include "platform/os/threads.hpp"

#include <optional>

// No call tells a thread that it is capturing without naming the stream or ending the capture. So each thread
// remembers the captures that it has seen.

namespace berth::core {

/// Where a capturing stream stands. This thread has then seen the capture.
capture_point observe_capture(CUstream stream);

/// For when observe_capture() has failed. Needs no host memory.
void count_untracked_graph(CUstream stream) noexcept;

/// The graphs that any thread has seen, and that may still exist. Nothing while an untracked graph exists.
std::optional<graph_list> list_live_graphs();

/// The ancestors of a place that observe_capture() has just given. Valid until this thread's next call here.
capture_ancestry const& ancestry_of(capture_point const& place);

class seen_captures {
 public:
  /// If not, none is open. Makes no CUDA call.
  static bool may_be_open() noexcept { return may_be_open_; }

  // These are about the captures that this thread has seen. One is open unless the driver says that it has ended.

  static bool is_any_open() noexcept;
  static graph_list list_open();

 private:
  friend capture_point observe_capture(CUstream stream);

  BERTH_QUICK_THREAD_LOCAL static inline bool may_be_open_ = false;
};

/// Fails a capture that this thread has begun, as cudaFreeHost would, and says whether there was one.
/// Other threads' captures stay valid.
bool fail_own_capture();

}  // namespace berth::core
