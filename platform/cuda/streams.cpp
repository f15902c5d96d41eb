#include "platform/cuda/streams.hpp"

#include "platform/cuda/captures.hpp"
#include "platform/cuda/event.hpp"

#include <optional>
#include <utility>

namespace berth::core {
namespace {

std::atomic<bool> has_per_thread_streams{false};

/// Whether a default stream names nothing, as this thread has no context.
bool lacks_context(CUstream stream) { return is_default_stream(stream) && !thread_has_context(); }

std::uint64_t ask_id(CUstream stream) {
  unsigned long long id = 0;
  check(driver().stream_id(stream, &id), "identify a stream");
  return id + 1;
}

/// An event on the legacy stream would destroy a capture on any blocking stream. But every blocking stream waits
/// for the legacy stream's earlier work, so an event on an idle one of our own marks the same point.
class legacy_followers {
 public:
  CUstream in(context const& owner) {
    std::unique_lock lock{mutex_};
    if (auto const known = streams_.find(owner.id); known != streams_.end()) return known->second;
    lock.unlock();
    CUstream made = nullptr;
    context_scope const scope{owner};
    check(driver().stream_create(&made, CU_STREAM_DEFAULT), "create a stream");
    lock.lock();
    return streams_[owner.id] = made;
  }

 private:
  spin_mutex mutex_;
  std::map<unsigned long long, CUstream> streams_;
};

/// One thread's, which go to other threads when it ends.
class working_streams {
 public:
  working_streams() = default;
  working_streams(working_streams const&) = delete;
  working_streams& operator=(working_streams const&) = delete;
  ~working_streams() {
    for (auto const& [id, stream] : streams_) {
      if (generation_ == process::generation()) stock_.put_back({nullptr, id}, stream);
    }
  }

  CUstream in(context const& owner) {
    CUstream& stream = streams_[owner.id];
    if (stream == nullptr) stream = stock_.take(owner);
    if (stream != nullptr) return stream;
    context_scope const scope{owner};
    check(driver().stream_create(&stream, CU_STREAM_DEFAULT), "create a stream");
    return stream;
  }

 private:
  struct blocking_streams : stock<CUstream> {};

  unsigned generation_ = process::generation();
  blocking_streams& stock_ = per_process<blocking_streams>();
  std::map<unsigned long long, CUstream> streams_;
};

}  // namespace

CUstream explicit_stream(CUstream stream) noexcept {
  if (stream != nullptr) return stream;
  return has_per_thread_streams.load(std::memory_order_relaxed) ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
}

void use_per_thread_default_streams() noexcept { has_per_thread_streams = true; }

bool is_capturing(CUstream stream) {
  if (stream == CU_STREAM_LEGACY || lacks_context(stream)) return false;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUresult const result = driver().is_capturing(stream, &status);
  if (result == CUDA_ERROR_CONTEXT_IS_DESTROYED && stream == CU_STREAM_PER_THREAD) return false;
  check(result, "ask whether a stream is capturing");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

CUcontext get_context_of(CUstream stream) {
  if (is_default_stream(stream)) return get_current_context();
  CUcontext handle = nullptr;
  check(driver().stream_context(stream, &handle), "find a stream's context");
  return handle;
}

context started_context_of(CUstream stream) {
  if (is_default_stream(stream) && is_in_primary_context()) return started_context(current_device());
  context found{get_context_of(stream)};
  check(driver().context_id(found.handle, &found.id), "identify a stream's context");
  return found;
}

void synchronize(CUstream stream) {
  if (!has_device() || is_capturing(stream)) return;
  std::optional<context_scope> scope;
  if (is_default_stream(stream)) scope.emplace(started_context_of(stream));
  relaxed_capture const relaxed;
  check(driver().stream_synchronize(stream), "wait for a stream");
}

void finish_stream(CUstream stream) {
  if (stream != CU_STREAM_LEGACY || (has_device() && !is_in_primary_context())) return synchronize(stream);
  context const owner = has_device() ? context_in_use(current_device()) : context{};
  if (owner.handle == nullptr) return;
  event reached{owner};
  reached.record(per_process<legacy_followers>().in(owner));
  reached.wait();
}

void finish_default_stream_unless_primary() {
  if (!is_in_primary_context()) synchronize(explicit_stream(nullptr));
}

CUstream working_stream(context const& owner) {
  if (has_per_thread_streams) return CU_STREAM_PER_THREAD;
  thread_local working_streams* own = nullptr;
  static thread_exit_hook const hook{[](void* /*state*/) { delete std::exchange(own, nullptr); }};
  if (own == nullptr) hook.arm(own = new working_streams);
  return own->in(owner);
}

void order_stream_after(CUstream stream, CUstream other) {
  if (stream == other || !has_device()) return;
  if (is_capturing(other)) observe_capture(other);
  hold_back(stream, started_context_of(stream), other, started_context_of(other));
}

std::shared_ptr<completion> mark_stream(void* handle, std::shared_ptr<completion> spare) noexcept try {
  auto* const stream = static_cast<CUstream>(handle);
  if (!is_default_stream(stream)) {
    if (spare == nullptr) spare = std::make_shared<event>(started_context_of(stream));
    static_cast<event&>(*spare).record(stream);
    return spare;
  }
  // A default stream outlives a reset, and the spare event may not have.
  context const owner = context_in_use(current_device());
  if (owner.handle == nullptr) return nullptr;
  if (spare == nullptr || static_cast<event&>(*spare).owner().id != owner.id)
    spare = std::make_shared<event>(owner);
  std::optional<context_scope> scope;
  if (!thread_has_context()) scope.emplace(owner);
  static_cast<event&>(*spare).record(stream == CU_STREAM_LEGACY ? per_process<legacy_followers>().in(owner)
                                                                : stream);
  return spare;
} catch (std::exception const&) {
  return nullptr;
}

stream_order lasting_order_of(CUstream stream) {
  stream_order order = bound_stream{stream, 0, {}, 0}.order();
  if (stream == CU_STREAM_LEGACY) order.handle = per_process<legacy_followers>().in(started_context_of(stream));
  order.mark = [](void* handle, std::shared_ptr<completion> spare) noexcept {
    return may_be_capturing(static_cast<CUstream>(handle)) ? nullptr : mark_stream(handle, std::move(spare));
  };
  return order;
}

bound_stream bound_stream::bind(CUstream stream) {
  process::watch_for_end_of_main();
  bool const captures = is_capturing(stream);
  if (captures) observe_capture(stream);
  if (is_default_stream(stream)) return {stream, 0, {nullptr, 0, current_device()}, thread_serial()};
  context owner = started_context_of(stream);
  require_supported_context(owner.handle);
  owner.device = 0;
  if (driver().devices > 1) {
    context_scope const scope{owner};
    owner.device = current_device();
  }
  return {stream, captures ? 0 : ask_id(stream), owner, 0};
}

stream_order bound_stream::order() const {
  if (!is_default_stream(handle)) return {id != 0 ? id : ask_id(handle), handle, mark_stream};
  // Asking for the legacy stream's id would destroy captures, so these ids are made up, and have the top bit set.
  std::uint64_t const thread = handle == CU_STREAM_PER_THREAD ? thread_serial() : 0;
  std::uint64_t const number = thread * max_devices + static_cast<unsigned>(current_device());
  return {std::uint64_t{1} << 63 | number, handle, mark_stream};
}

bool bound_stream::is_at_home() const {
  if (!is_default_stream(handle)) return true;
  if (!is_in_primary_context()) return false;
  if (owner.device >= 0 && owner.device != current_device()) return false;
  return handle == CU_STREAM_LEGACY || home_thread == thread_serial();
}

}  // namespace berth::core
