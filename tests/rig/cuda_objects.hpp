#pragma once

#include "rig.hpp"

#include <utility>

namespace rig {

/// A stream of its own; null without a GPU.
class stream {
 public:
  explicit stream(unsigned flags = cudaStreamNonBlocking) {
    if (has_gpu()) REQUIRE_CUDA(cudaStreamCreateWithFlags(&handle_, flags));
  }
  stream(stream const&) = delete;
  stream& operator=(stream const&) = delete;
  ~stream() {
    if (handle_ != nullptr) cudaStreamDestroy(handle_);
  }

  operator cudaStream_t() const { return handle_; }

  void wait() const {
    if (handle_ != nullptr) REQUIRE_CUDA(cudaStreamSynchronize(handle_));
  }

  /// For a stream that a reset has destroyed.
  void forget() { handle_ = nullptr; }

 private:
  cudaStream_t handle_ = nullptr;
};

/// Keeps the test's own calls from destroying another thread's capture.
class relaxed_mode {
 public:
  relaxed_mode() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  relaxed_mode(relaxed_mode const&) = delete;
  relaxed_mode& operator=(relaxed_mode const&) = delete;
  ~relaxed_mode() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// What `work` queues on a stream, captured and instantiated. Fails the test if the capture was destroyed.
class graph {
 public:
  template <class Work>
  graph(cudaStream_t on, Work work) {
    REQUIRE_CUDA(cudaStreamBeginCapture(on, cudaStreamCaptureModeGlobal));
    work();
    cudaGraph_t captured = nullptr;
    REQUIRE_CUDA(cudaStreamEndCapture(on, &captured));
    relaxed_mode const relaxed;
    REQUIRE_CUDA(cudaGraphInstantiate(&instance_, captured, 0));
    cudaGraphDestroy(captured);
  }
  graph(graph const&) = delete;
  graph& operator=(graph const&) = delete;
  ~graph() {
    relaxed_mode const relaxed;
    cudaGraphExecDestroy(instance_);
  }

  void launch(cudaStream_t on) const {
    relaxed_mode const relaxed;
    REQUIRE_CUDA(cudaGraphLaunch(instance_, on));
  }

 private:
  cudaGraphExec_t instance_ = nullptr;
};

/// Elements of any memory, once the stream's work is done.
template <class T>
std::vector<T> read(T const* from, std::size_t count, cudaStream_t after = cudaStreamPerThread) {
  if (!has_gpu()) return {from, from + count};
  std::vector<T> values(count);
  REQUIRE_CUDA(cudaMemcpyAsync(values.data(), from, count * sizeof(T), cudaMemcpyDefault, after));
  REQUIRE_CUDA(cudaStreamSynchronize(after));
  return values;
}

inline std::size_t device_memory_total() {
  std::size_t free = 0;
  std::size_t total = 0;
  REQUIRE_CUDA(cudaMemGetInfo(&free, &total));
  return total;
}

/// Waits for the current device, and fails the test if any work found the wrong stamp.
inline void finish_cleanly() {
  if (has_gpu()) REQUIRE_CUDA(cudaDeviceSynchronize());
  for (std::string const& each : take_faults()) FAIL_CHECK(each);
}

}  // namespace rig
