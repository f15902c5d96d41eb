#pragma once

#include "platform/errors.hpp"
#include "platform/os/process.hpp"

#include <cuda.h>

#include <array>
#include <cstddef>

namespace berth::core {

inline constexpr int max_devices = 64;

/// Finds the driver at run time, so that the library links no part of CUDA.
class driver_loader {
 public:
  /// Why the driver cannot be used. CUDA_ERROR_NO_DEVICE also stands for no driver.
  CUresult failure = CUDA_SUCCESS;

 protected:
  struct entry_point {
    void* found;
    template <class Function>
    operator Function*() const noexcept {
      return reinterpret_cast<Function*>(found);
    }
  };

  driver_loader() noexcept;
  entry_point load(char const* symbol) noexcept;
  /// A call as CUDA `api_version` has it, or null if the driver is older.
  entry_point load_optional(char const* symbol, int api_version) noexcept;

 private:
  CUresult (*find_)(char const*, void**, int, cuuint64_t, void*) = nullptr;
};

/// CUgraphEdgeData, which CUDA 12.3 added. All zeros make an edge that waits for the whole of its source node.
struct graph_edge {
  std::array<unsigned char, 8> bytes{};

  bool is_programmatic() const noexcept { return bytes != decltype(bytes){}; }
};

/// The driver's calls, as CUDA 12.0 has them. They are faster than the runtime's, and their failures leave
/// cudaGetLastError alone. They may be called only where has_device().
struct driver_api : driver_loader {
  template <class... Parameters>
  using call = CUresult (*)(Parameters...);
  using id = unsigned long long;
  using physical = CUmemGenericAllocationHandle;

  call<unsigned> init = load("cuInit");
  call<int*> version = load("cuDriverGetVersion");
  call<int*> device_count = load("cuDeviceGetCount");
  call<int*, CUdevice_attribute, CUdevice> device_attribute = load("cuDeviceGetAttribute");
  call<std::size_t*, CUdevice> device_total_memory = load("cuDeviceTotalMem");
  call<CUuuid*, CUdevice> device_uuid = load("cuDeviceGetUuid");
  call<int*, CUdevice, CUdevice> can_access_peer = load("cuDeviceCanAccessPeer");

  call<CUcontext*, CUdevice> primary_retain = load("cuDevicePrimaryCtxRetain");
  call<CUdevice, unsigned*, int*> primary_state = load("cuDevicePrimaryCtxGetState");
  call<CUcontext, id*> context_id = load("cuCtxGetId");
  call<CUcontext*> current_context = load("cuCtxGetCurrent");
  call<CUcontext> set_context = load("cuCtxSetCurrent");
  call<CUdevice*> context_device = load("cuCtxGetDevice");
  call<CUcontext> context_push = load("cuCtxPushCurrent");
  call<CUcontext*> context_pop = load("cuCtxPopCurrent");
  call<> context_synchronize = load("cuCtxSynchronize");
  call<CUcontext, unsigned> enable_peer_access = load("cuCtxEnablePeerAccess");
  call<CUmodule*, void const*> load_module = load("cuModuleLoadData");
  call<CUmodule> unload_module = load("cuModuleUnload");

  call<CUstream*, unsigned> stream_create = load("cuStreamCreate");
  call<CUstream, id*> stream_id = load("cuStreamGetId");
  call<CUstream, CUcontext*> stream_context = load("cuStreamGetCtx");
  call<CUstream> stream_destroy = load("cuStreamDestroy");
  call<CUstream, void**> stream_green_context = load_optional("cuStreamGetGreenCtx", 12040);
  call<CUstream> stream_query = load("cuStreamQuery");
  call<CUstream, CUdeviceptr, cuuint32_t, unsigned> stream_write_value = load("cuStreamWriteValue32");
  call<CUstream, CUdeviceptr, cuuint32_t, unsigned> stream_wait_value = load("cuStreamWaitValue32");
  call<CUstream> stream_synchronize = load("cuStreamSynchronize");
  call<CUstream, CUevent, unsigned> stream_wait_event = load("cuStreamWaitEvent");
  call<CUstream, CUhostFn, void*> launch_host_function = load("cuLaunchHostFunc");
  call<CUevent*, unsigned> event_create = load("cuEventCreate");
  call<CUevent, CUstream> event_record = load("cuEventRecord");
  call<CUevent> event_destroy = load("cuEventDestroy");
  call<CUevent> event_query = load("cuEventQuery");
  call<CUevent> event_synchronize = load("cuEventSynchronize");

  call<CUstreamCaptureMode*> exchange_capture_mode = load("cuThreadExchangeStreamCaptureMode");
  call<CUstream, CUstreamCaptureStatus*> is_capturing = load("cuStreamIsCapturing");
  call<CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*, CUgraphNode const**, std::size_t*> capture_info =
      load("cuStreamGetCaptureInfo");
  call<CUgraphNode, CUgraphNode*, std::size_t*> node_dependencies = load("cuGraphNodeGetDependencies");
  call<CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*, CUgraphNode const**, graph_edge const**,
       std::size_t*>
      capture_info_with_edges = load_optional("cuStreamGetCaptureInfo", 12030);
  call<CUgraphNode, CUgraphNode*, graph_edge*, std::size_t*> node_dependencies_with_edges =
      load_optional("cuGraphNodeGetDependencies", 12030);
  call<CUuserObject*, void*, CUhostFn, unsigned, unsigned> user_object_create = load("cuUserObjectCreate");
  call<CUuserObject, unsigned> user_object_release = load("cuUserObjectRelease");
  call<CUgraph, CUuserObject, unsigned, unsigned> graph_retain = load("cuGraphRetainUserObject");

  call<std::size_t*, std::size_t*> memory_info = load("cuMemGetInfo");
  call<CUdeviceptr*, std::size_t> allocate = load("cuMemAlloc");
  call<CUdeviceptr*, std::size_t, unsigned> allocate_managed = load("cuMemAllocManaged");
  call<CUdeviceptr> free = load("cuMemFree");
  call<void**, std::size_t, unsigned> allocate_host = load("cuMemHostAlloc");
  call<void*> free_host = load("cuMemFreeHost");
  call<void*, std::size_t, unsigned> register_host = load("cuMemHostRegister");
  call<void*> unregister_host = load("cuMemHostUnregister");
  call<unsigned, CUpointer_attribute*, void**, CUdeviceptr> pointer_attributes = load("cuPointerGetAttributes");
  call<CUdeviceptr, CUdeviceptr, std::size_t, CUstream> copy_async = load("cuMemcpyAsync");
  call<CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, std::size_t, CUstream> copy_between_devices =
      load("cuMemcpyPeerAsync");
  call<CUdeviceptr, std::size_t, CUdevice, CUstream> prefetch = load("cuMemPrefetchAsync");
  call<CUdeviceptr, std::size_t, CUmem_advise, CUdevice> advise = load("cuMemAdvise");

  call<std::size_t*, CUmemAllocationProp const*, CUmemAllocationGranularity_flags> granularity =
      load("cuMemGetAllocationGranularity");
  call<CUdeviceptr*, std::size_t, std::size_t, CUdeviceptr, id> reserve_addresses = load("cuMemAddressReserve");
  call<CUdeviceptr, std::size_t> free_addresses = load("cuMemAddressFree");
  call<physical*, std::size_t, CUmemAllocationProp const*, id> create_physical = load("cuMemCreate");
  call<physical*, void*> retain_physical = load("cuMemRetainAllocationHandle");
  call<void*, physical, CUmemAllocationHandleType, id> export_physical = load("cuMemExportToShareableHandle");
  call<physical*, void*, CUmemAllocationHandleType> import_physical = load("cuMemImportFromShareableHandle");
  call<physical> release_physical = load("cuMemRelease");
  call<CUdeviceptr, std::size_t, std::size_t, physical, id> map = load("cuMemMap");
  call<CUdeviceptr, std::size_t> unmap = load("cuMemUnmap");
  call<CUdeviceptr, std::size_t, CUmemAccessDesc const*, std::size_t> set_access = load("cuMemSetAccess");

  int devices = 0;
  unsigned generation = process::generation();

  driver_api() noexcept;
};

inline driver_api const& driver() noexcept {
  static driver_api const api;
  return api;
}

/// `doing` completes "berth: cannot ...".
[[noreturn]] void throw_cuda_error(CUresult error, char const* doing);

inline void check(CUresult result, char const* doing) {
  if (result != CUDA_SUCCESS) throw_cuda_error(result, doing);
}

/// False where memory is short. Throws for any other failure.
inline bool check_allocation(CUresult result, char const* doing) {
  if (result != CUDA_ERROR_OUT_OF_MEMORY) check(result, doing);
  return result == CUDA_SUCCESS;
}

/// Whether this is a forked child of a process that had started CUDA.
inline bool is_driver_inherited() noexcept { return driver().generation != process::generation(); }

/// False where there is no driver or no GPU. Throws if one is present but unusable, as it is in a forked child.
inline bool has_device() {
  driver_api const& cuda = driver();
  if (cuda.failure == CUDA_ERROR_NO_DEVICE) return false;
  check(cuda.failure, "use the CUDA driver");
  if (is_driver_inherited()) {
    throw_cuda_error(CUDA_ERROR_NOT_INITIALIZED, "use CUDA in the child of a process that has used it");
  }
  return true;
}

}  // namespace berth::core
