#include "platform/cuda/context.hpp"

#include "platform/bytes.hpp"

#include <algorithm>
#include <string>

namespace berth::core {
namespace {

std::atomic<CUcontext> retained[max_devices];

context primary_context(int device, bool start) {
  driver_api const& cuda = driver();
  context found{retained[device].load(std::memory_order_acquire), 0, device};
  if (found.handle != nullptr && cuda.context_id(found.handle, &found.id) == CUDA_SUCCESS) return found;

  unsigned flags = 0;
  int active = 0;
  check(cuda.primary_state(device, &flags, &active), "ask whether a GPU is in use");
  if (active == 0 && !start) return {};
  check(cuda.primary_retain(&found.handle, device), "start a GPU's context");
  check(cuda.context_id(found.handle, &found.id), "identify a GPU's context");
  retained[device].store(found.handle, std::memory_order_release);
  return found;
}

/// Asks about a new stream, because a call on the legacy stream could invalidate a capture.
bool is_green_context(CUcontext handle) {
  constexpr char const* operation = "identify a context";
  if (driver().stream_green_context == nullptr) return false;
  context_scope const scope{{handle}};
  CUstream stream = nullptr;
  check(driver().stream_create(&stream, CU_STREAM_NON_BLOCKING), operation);
  void* green_context = nullptr;
  CUresult const result = driver().stream_green_context(stream, &green_context);
  driver().stream_destroy(stream);
  check(result, operation);
  return green_context != nullptr;
}

}  // namespace

context started_context(int device) { return primary_context(device, true); }

context context_in_use(int device) { return primary_context(device, false); }

CUcontext get_current_context() {
  CUcontext current = nullptr;
  check(driver().current_context(&current), "find the current GPU");
  return current;
}

context_kind get_context_kind(CUcontext handle) {
  auto const is_retained = [handle](auto const& primary) {
    return primary.load(std::memory_order_relaxed) == handle;
  };
  if (handle == nullptr || std::any_of(retained, retained + driver().devices, is_retained))
    return context_kind::primary;

  // A context that has been destroyed runs no work. That is also what a reset leaves current.
  unsigned long long id = 0;
  if (driver().context_id(handle, &id) != CUDA_SUCCESS) return context_kind::primary;
  thread_local unsigned long long last_green_id = 0;
  if (id == last_green_id) return context_kind::green;
  for (int device = 0; device < driver().devices; ++device) {
    if (context_in_use(device).handle == handle) return context_kind::primary;
  }
  if (!is_green_context(handle)) return context_kind::created;
  last_green_id = id;
  return context_kind::green;
}

void require_supported_context(CUcontext handle) {
  if (get_context_kind(handle) != context_kind::created) return;
  throw std::invalid_argument{
      "berth: cannot use memory in context " + format_address(to_address(handle)) +
      ", which is from cuCtxCreate: berth cannot wait for its work before it reuses a block. "
      "Use the GPU's primary context, from cuDevicePrimaryCtxRetain or cudaSetDevice."};
}

void synchronize_if_unsupported(CUcontext handle) {
  if (get_context_kind(handle) != context_kind::created) return;
  context_scope const scope{{handle}};
  check(driver().context_synchronize(), "synchronize a context");
}

int current_device() {
  if (driver().devices == 1 || !thread_has_context()) return 0;
  int device = 0;
  check(driver().context_device(&device), "find the current GPU");
  return device;
}

int any_device_in_use() {
  int const current = current_device();
  if (context_in_use(current).handle != nullptr) return current;
  for (int device = 0; device < driver().devices; ++device) {
    if (context_in_use(device).handle != nullptr) return device;
  }
  return current;
}

// The runtime takes a thread with no context to be on GPU 0, so any other would change the current device.
void give_thread_a_context() {
  if (thread_has_context()) return;
  if (CUcontext first = context_in_use(0).handle) check(driver().set_context(first), "enter a GPU's context");
}

void require_device(int device) {
  if (device >= 0 && device < driver().devices) return;
  throw std::invalid_argument{"berth: there is no GPU " + std::to_string(device) + ": this process sees " +
                              std::to_string(driver().devices) + "."};
}

int device_attribute(CUdevice_attribute attribute, int device) {
  int value = 0;
  CUresult const result = driver().device_attribute(&value, attribute, device);
  if (result == CUDA_ERROR_INVALID_VALUE) return 0;
  check(result, "read a GPU's attributes");
  return value;
}

bool every_device_has(CUdevice_attribute attribute) {
  for (int device = 0; device < driver().devices; ++device) {
    if (device_attribute(attribute, device) == 0) return false;
  }
  return true;
}

std::size_t device_memory_total(int device) {
  std::size_t bytes = 0;
  check(driver().device_total_memory(&bytes, device), "read a GPU's size");
  return bytes;
}

std::array<char, 16> device_uuid(int device) {
  CUuuid found{};
  check(driver().device_uuid(&found, device), "identify a GPU");
  std::array<char, 16> bytes{};
  std::copy_n(found.bytes, bytes.size(), bytes.begin());
  return bytes;
}

context_scope::context_scope(context const& borrowed) {
  check(driver().context_push(borrowed.handle), "enter a GPU's context");
}

context_scope::~context_scope() {
  CUcontext left = nullptr;
  driver().context_pop(&left);
}

}  // namespace berth::core
