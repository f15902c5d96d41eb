#include "machine.hpp"

#include <cstdlib>
#include <utility>

namespace simulator {

thread_local thread_state this_thread{};

namespace {

std::mutex fault_mutex;  // A host function reports faults while its caller holds the machine's lock.

/// As its thread ends, a per-thread stream goes, with its work still running.
struct own_streams_closer {
  ~own_streams_closer() {
    std::lock_guard const lock{the_machine().mutex};
    for (stream*& each : this_thread.own_streams) {
      if (each != nullptr) close_stream(*each);
      delete std::exchange(each, nullptr);
    }
  }
};

void invalidate(stream const& which) {
  if (which.capture != nullptr) which.capture->is_invalid = true;
}

/// The legacy stream and the blocking streams wait for each other. False if that destroyed a capture.
bool join_default_streams(stream& user) {
  device& home = the_machine().devices.at(static_cast<std::size_t>(user.device));
  if (user.is_blocking && !home.legacy.line->pending.empty()) user.line->wait_for(home.legacy.line->snapshot());
  if (!user.is_legacy) return true;
  bool allowed = true;
  for (stream* each : home.blocking_streams) {
    invalidate(*each);
    allowed = allowed && each->capture == nullptr;
    if (!each->line->pending.empty()) user.line->wait_for(each->line->snapshot());
  }
  return allowed;
}

}  // namespace

int setting(char const* variable, int otherwise) {
  char const* value = std::getenv(variable);
  return value != nullptr ? std::stoi(value) : otherwise;
}

bool is_listed(char const* variable, std::string const& word) {
  char const* value = std::getenv(variable);
  return value != nullptr && ("," + std::string{value} + ",").find("," + word + ",") != std::string::npos;
}

machine& the_machine() {
  static auto* const all = new machine;
  return *all;
}

void fault(std::string const& what) {
  std::lock_guard const lock{fault_mutex};
  if (the_machine().faults.size() < 20) the_machine().faults.push_back(what);
}

std::vector<std::string> take_faults() {
  std::lock_guard const lock{fault_mutex};
  return std::exchange(the_machine().faults, {});
}

void forbid_waits() { this_thread.must_not_wait = true; }
void allow_waits() { this_thread.must_not_wait = false; }
std::size_t stalls() { return the_machine().stalls; }

void note_wait(char const* call, bool is_stalling) {
  if (is_stalling) ++the_machine().stalls;
  if (this_thread.must_not_wait && !the_machine().was_reset)
    fault(std::string{"a call that names a stream has waited in "} + call);
}

void slow_this_thread() { this_thread.is_slow = true; }

int index_of(device const& which) { return static_cast<int>(&which - the_machine().devices.data()); }

int get_ordinal(int index) {
  return the_machine().devices.at(static_cast<std::size_t>(index)).is_extra ? 0 : index;
}

void push_new_context(bool is_green) {
  std::lock_guard const lock{the_machine().mutex};
  device& context = the_machine().devices.back();
  context.is_extra = true;
  context.is_green = is_green;
  start_context(context);
  this_thread.contexts.at(this_thread.depth++) = &context;
}

void pop_context() {
  std::lock_guard const lock{the_machine().mutex};
  reset(*this_thread.contexts.at(--this_thread.depth));
}

CUresult context_status() {
  device const* current = this_thread.current();
  if (current == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (current->context_id.load(std::memory_order_relaxed) == 0) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
  return current->is_dead.load(std::memory_order_relaxed) ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

void start_context(device& which) {
  if (which.context_id != 0) return;
  open_stream(which.legacy, index_of(which), false);
  which.legacy.is_legacy = true;
  which.context_id = ++the_machine().last_id;
}

void finish_work(device& which) {
  if (index_of(which) == 0 && the_machine().devices.back().is_green) finish_work(the_machine().devices.back());
  auto& lines = which.timelines;
  for (auto const& each : lines) each->end().reach();
  for (auto const& each : lines) each->forget_passed();
  lines.erase(std::remove_if(lines.begin(), lines.end(), [](auto const& each) { return each.use_count() == 1; }),
              lines.end());
  the_machine().by_storage.forget_passed();
  the_machine().by_address.forget_passed();
}

void reset(device& which) {
  machine& all = the_machine();
  finish_work(which);
  for (stream& each : all.streams) {
    if (each.is_alive && each.device == index_of(which)) close_stream(each);
  }
  while (!which.blocking_streams.empty()) close_stream(**which.blocking_streams.begin());
  for (auto each = all.events.begin(); each != all.events.end();) {
    if ((*each)->device != index_of(which)) {
      ++each;
      continue;
    }
    delete *each;
    each = all.events.erase(each);
  }
  release_memory_of(index_of(which));
  all.was_reset = true;
  which.modules.clear();
  which.enabled_peers = 0;
  for (device& each : all.devices) each.enabled_peers &= ~(1U << index_of(which));
  which.context_id = 0;
  which.is_dead = false;
}

void open_stream(stream& made, int device, bool is_blocking) {
  auto& home = the_machine().devices.at(static_cast<std::size_t>(device));
  made.id = ++the_machine().last_id;
  made.device = device;
  made.is_blocking = is_blocking;
  made.line = home.timelines.emplace_back(std::make_shared<timeline>());
  if (is_blocking) home.blocking_streams.insert(&made);
  made.is_alive = true;
}

void close_stream(stream& leaving) {
  the_machine().devices.at(static_cast<std::size_t>(leaving.device)).blocking_streams.erase(&leaving);
  leaving.is_alive = false;
  leaving.line = nullptr;
}

stream* find_stream(CUstream handle, CUresult& status) {
  if (handle != nullptr && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
    auto* named = reinterpret_cast<stream*>(handle);
    status = CUDA_ERROR_INVALID_HANDLE;
    if (!named->is_alive.load(std::memory_order_relaxed)) return fault("a destroyed stream was used"), nullptr;
    bool const is_dead =
        the_machine().devices.at(static_cast<std::size_t>(named->device)).is_dead.load(std::memory_order_relaxed);
    status = is_dead ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
    return is_dead ? nullptr : named;
  }
  status = context_status();
  if (status != CUDA_SUCCESS) return nullptr;
  if (handle != CU_STREAM_PER_THREAD) return &this_thread.current()->legacy;
  int const device = index_of(*this_thread.current());
  stream*& own = this_thread.own_streams.at(static_cast<std::size_t>(device));
  if (own == nullptr || !own->is_alive) {
    thread_local own_streams_closer const closer;
    std::lock_guard const lock{the_machine().mutex};
    if (own == nullptr) own = new stream;
    open_stream(*own, device, true);
  }
  return own;
}

CUresult submit(stream& to, operation const& work) {
  if (to.capture != nullptr) {
    if (!to.capture->add(work, to.last_nodes)) fault("two branches of a graph use the same block");
    return CUDA_SUCCESS;
  }
  if (!join_default_streams(to)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  machine& all = the_machine();
  to.line->pending.push_back(work.effect);
  for (auto const& [start, bytes] : work.ranges) {
    if (!is_accessible(start, bytes, get_ordinal(to.device), work.what)) {
      fault("work uses memory that its device cannot reach");
      to.line->pending.back() = [] {};
      continue;
    }
    all.by_address.use(start, bytes, to.line.get());
    for_each_piece(start, bytes, [&](char* view, std::size_t size) {
      if (!all.by_storage.use(view, size, to.line.get()))
        fault("work uses a block that another stream is still using");
    });
  }
  return CUDA_SUCCESS;
}

bool allows_unsafe_call() {
  bool allowed = true;
  for (stream const* each : the_machine().capturing) {
    graph const& open = *each->capture;
    bool const is_own = open.capturing_thread == std::this_thread::get_id();
    bool const forbids =
        is_own ? !open.is_relaxed : open.is_global && this_thread.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    if (!forbids || this_thread.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
    invalidate(*each);
    allowed = false;
  }
  return allowed;
}

void queue(cudaStream_t stream, void const* start, std::size_t bytes, std::function<void(char*)> effect) {
  std::lock_guard const lock{the_machine().mutex};
  cudaFree(nullptr);  // Starts the context, as a launch would.
  CUresult status{};
  auto const* first = static_cast<char const*>(start);
  operation work{{}, [first, effect = std::move(effect)] {
                   for_each_piece(first, 1, [&](char* view, std::size_t /*bytes*/) { effect(view); });
                 }};
  if (bytes != 0) work.ranges.emplace_back(first, bytes);
  if (auto* to = find_stream(stream, status)) submit(*to, work);
}

void queue_programmatic(cudaStream_t stream) {
  std::lock_guard const lock{the_machine().mutex};
  CUresult status{};
  if (auto* target = find_stream(stream, status))
    submit(*target, {{}, [] {}, operation::kind::programmatic_kernel});
}

void advance(cudaStream_t stream, std::size_t steps) {
  std::lock_guard const lock{the_machine().mutex};
  CUresult status{};
  auto* found = find_stream(stream, status);
  if (found != nullptr)
    point{found->line, found->line->finished + std::min(steps, found->line->pending.size())}.reach();
}

bool has_pending_work(cudaStream_t stream) {
  std::lock_guard const lock{the_machine().mutex};
  CUresult status{};
  auto const* found = find_stream(stream, status);
  return found != nullptr && !found->line->pending.empty();
}

void fail_after(long calls) { the_machine().calls_until_failure = calls; }
bool failure_is_pending() { return the_machine().calls_until_failure >= 0; }
void kill_context() { this_thread.current()->is_dead = true; }
std::size_t driver_calls() { return this_thread.calls; }
bool has_context(int device) { return the_machine().devices.at(static_cast<std::size_t>(device)).context_id != 0; }

std::size_t loaded_modules() {
  std::lock_guard const lock{the_machine().mutex};
  return the_machine().devices[0].modules.size();
}

}  // namespace simulator
