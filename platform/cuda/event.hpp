#pragma once

#include "platform/completion.hpp"
#include "platform/cuda/stock.hpp"

namespace berth::core {

/// A CUDA event, borrowed from the process's stock. After a reset it counts as done.
class event final : public completion {
 public:
  explicit event(context const& owner);
  event(event const&) = delete;
  event& operator=(event const&) = delete;
  ~event() override;

  /// Requires a stream of this event's context that is neither capturing nor the legacy stream.
  void record(CUstream stream);

  void poll() override;
  void wait() override;

  context const& owner() const noexcept { return owner_; }

 private:
  void ask(CUresult (*question)(CUevent));

  stock<CUevent>& stock_ = per_process<stock<CUevent>>();
  context owner_;
  CUevent handle_;
};

/// Makes the later work of `stream` wait for the work queued on `other` so far, within a capture too.
void hold_back(CUstream stream, context const& its_context, CUstream other, context const& others_context);

}  // namespace berth::core
