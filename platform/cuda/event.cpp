#include "platform/cuda/event.hpp"

namespace berth::core {

event::event(context const& owner) : owner_(owner), handle_(stock_.take(owner)) {
  if (handle_ != nullptr) return;
  context_scope const scope{owner};
  check(driver().event_create(&handle_, CU_EVENT_DISABLE_TIMING), "create an event");
}

event::~event() { stock_.put_back(owner_, handle_); }

void event::record(CUstream stream) {
  set_done(false);
  check(driver().event_record(handle_, stream), "record an event");
}

void event::poll() { ask(driver().event_query); }

void event::wait() { ask(driver().event_synchronize); }

void event::ask(CUresult (*question)(CUevent)) {
  if (is_known_done()) return;
  CUresult result = owner_.status();
  if (result == CUDA_SUCCESS) {
    relaxed_capture const relaxed;
    result = question(handle_);
  }
  if (result == CUDA_ERROR_NOT_READY) return;
  if (result != CUDA_ERROR_CONTEXT_IS_DESTROYED) check(result, "ask whether a stream has finished with a block");
  set_done(true);
}

// A capture keeps hold of the events that were recorded in it, so this one does not come from the stock.
void hold_back(CUstream stream, context const& its_context, CUstream other, context const& others_context) {
  constexpr char const* doing = "order one stream after another";
  context_scope const recording{others_context};
  CUevent reached = nullptr;
  check(driver().event_create(&reached, CU_EVENT_DISABLE_TIMING), doing);
  std::unique_ptr<CUevent_st, CUresult (*)(CUevent)> const owner{reached, driver().event_destroy};
  check(driver().event_record(reached, other), doing);
  context_scope const waiting{its_context};
  check(driver().stream_wait_event(stream, reached, 0), doing);
}

}  // namespace berth::core
