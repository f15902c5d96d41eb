// The driver's one exported call, and the part of the CUDA runtime library that berth's headers and tests use.

#include "machine.hpp"

#include <thread>
#include <utility>

using namespace simulator;

namespace {

int driver_version() { return setting("SIMULATED_DRIVER", 13000); }

CUresult initialise(unsigned /*flags*/) {
  return the_machine().device_count > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult count_devices(int* count) {
  *count = the_machine().device_count;
  return CUDA_SUCCESS;
}

CUresult read_version(int* version) {
  *version = driver_version();
  return CUDA_SUCCESS;
}

cudaError_t remember(CUresult result) {
  auto const error = static_cast<cudaError_t>(result);
  if (error != cudaSuccess) this_thread.last_error = error;
  return error;
}

/// Runs a call as the runtime does: in the current context, which it starts if need be.
template <class Call>
cudaError_t in_context(Call call) {
  std::lock_guard const lock{the_machine().mutex};
  if (this_thread.depth == 0) this_thread.contexts.at(this_thread.depth++) = the_machine().devices.data();
  start_context(*this_thread.current());
  return remember(context_status() != CUDA_SUCCESS ? context_status() : call());
}

template <class Use>
cudaError_t on_stream(cudaStream_t handle, Use use) {
  return in_context([&] {
    CUresult status{};
    stream* found = find_stream(handle, status);
    return found != nullptr ? use(*found) : status;
  });
}

using graph_share = std::shared_ptr<graph>;

cudaError_t drop_share(void* handle) {
  std::lock_guard const lock{the_machine().mutex};
  delete static_cast<graph_share*>(handle);
  return cudaSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

#undef cuGetProcAddress_v2  // cuda.h renames it for per-thread streams.
CUresult cuGetProcAddress_v2(char const* symbol, void** address, int version, cuuint64_t /*flags*/,
                             CUdriverProcAddressQueryResult* /*status*/) {
  if (driver_version() == 0) return CUDA_ERROR_NO_DEVICE;
  entry_points table{{"cuInit", reinterpret_cast<void*>(initialise)},
                     {"cuDriverGetVersion", reinterpret_cast<void*>(read_version)},
                     {"cuDeviceGetCount", reinterpret_cast<void*>(count_devices)}};
  add_stream_calls(table, version);
  add_memory_calls(table);
  *address = driver_version() >= 12000 ? table[symbol] : nullptr;
  return CUDA_SUCCESS;
}

char const* cudaGetErrorName(cudaError_t error) {
  if (error == cudaErrorIllegalAddress) return "cudaErrorIllegalAddress";
  if (error == cudaErrorInsufficientDriver) return "cudaErrorInsufficientDriver";
  return error == cudaErrorNoDevice ? "cudaErrorNoDevice" : "cudaErrorUnknown";
}
char const* cudaGetErrorString(cudaError_t /*error*/) { return "simulated"; }
cudaError_t cudaGetLastError() { return std::exchange(this_thread.last_error, cudaSuccess); }

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  *mode = static_cast<cudaStreamCaptureMode>(std::exchange(this_thread.capture_mode, *mode));
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* index) {
  *index = this_thread.current() != nullptr ? index_of(*this_thread.current()) : 0;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int index) {
  if (index < 0 || index >= the_machine().device_count) return remember(CUDA_ERROR_INVALID_DEVICE);
  this_thread.depth = 1;
  this_thread.contexts[0] = &the_machine().devices.at(static_cast<std::size_t>(index));
  return in_context([] { return CUDA_SUCCESS; });
}

cudaError_t cudaDeviceSynchronize() { return in_context(synchronize_context); }

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  return in_context([=] {
    return enable_peer_access(
        reinterpret_cast<CUcontext>(&the_machine().devices.at(static_cast<std::size_t>(peer))), flags);
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return in_context([=] {
    *total = the_machine().device_capacity;
    *free = *total - this_thread.current()->used_bytes;
    return CUDA_SUCCESS;
  });
}

cudaError_t cudaDeviceReset() {
  std::lock_guard const lock{the_machine().mutex};
  reset(this_thread.current() != nullptr ? *this_thread.current() : the_machine().devices[0]);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** start, size_t bytes) {
  return in_context([=] { return allocate_range(start, bytes, range::kind::device); });
}
cudaError_t cudaMallocHost(void** start, size_t bytes) {
  return in_context([=] { return allocate_range(start, bytes, range::kind::driver_pinned); });
}
cudaError_t cudaMallocManaged(void** start, size_t bytes, unsigned /*flags*/) {
  return in_context([=] { return allocate_range(start, bytes, range::kind::managed); });
}
cudaError_t cudaFree(void* start) {
  return in_context([=] {
    return start != nullptr ? free_range(start, {range::kind::device, range::kind::managed}) : CUDA_SUCCESS;
  });
}

cudaError_t cudaFreeHost(void* start) {
  return in_context(
      [=] { return start != nullptr ? free_range(start, {range::kind::driver_pinned}) : CUDA_SUCCESS; });
}

cudaError_t cudaHostRegister(void* start, size_t bytes, unsigned flags) {
  return in_context([=] { return register_host(start, bytes, flags); });
}

cudaError_t cudaMemcpyAsync(void* to, void const* from, size_t bytes, cudaMemcpyKind /*kind*/, cudaStream_t on) {
  return in_context([=] {
    return copy_async(reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from), bytes, on);
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned flags) {
  return in_context([=] { return create_stream(handle, flags); });
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  return on_stream(handle, [](stream& found) { return close_stream(found), CUDA_SUCCESS; });
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  return in_context([=] { return synchronize_stream(handle); });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t handle, cudaHostFn_t function, void* data) {
  return in_context([=] { return launch_host_function(handle, function, data); });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  return on_stream(handle, [mode](stream& found) {
    found.capture = std::make_shared<graph>();
    found.capture->capture_id = ++the_machine().last_id;
    found.capture->capturing_thread = std::this_thread::get_id();
    found.capture->is_global = mode == cudaStreamCaptureModeGlobal;
    found.capture->is_relaxed = mode == cudaStreamCaptureModeRelaxed;
    found.is_capturing = true;
    the_machine().capturing.insert(&found);
    return CUDA_SUCCESS;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* made) {
  return on_stream(handle, [made](stream& found) {
    graph_share captured = found.capture;
    bool const is_joined = ancestors_of(found.last_nodes).size() == captured->nodes.size();
    for (stream* each : std::set<stream*>{the_machine().capturing}) {
      if (each->capture != captured) continue;
      each->capture = nullptr;
      each->is_capturing = false;
      each->last_nodes.clear();
      the_machine().capturing.erase(each);
    }
    if (!is_joined && !captured->is_invalid) return CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    if (captured->is_invalid) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    *made = reinterpret_cast<cudaGraph_t>(new graph_share{std::move(captured)});
    return CUDA_SUCCESS;
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t source, unsigned long long /*flags*/) {
  *instance = reinterpret_cast<cudaGraphExec_t>(new graph_share{*reinterpret_cast<graph_share*>(source)});
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t handle) {
  return on_stream(handle, [launched = *reinterpret_cast<graph_share*>(instance)](stream& found) {
    for (graph_node const& each : launched->nodes) submit(found, each.work);
    return submit(found, {{}, [launched] {}});  // The launch keeps the graph's user objects until it ends.
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t handle) { return drop_share(handle); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t handle) { return drop_share(handle); }

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
