// The driver's calls for contexts, streams, events and graphs.

#include "machine.hpp"

#include <string_view>
#include <utility>

namespace simulator {
namespace {

device& device_at(int index) { return the_machine().devices.at(static_cast<std::size_t>(index)); }

CUresult primary_retain(CUcontext* context, CUdevice index) {
  start_context(device_at(index));
  *context = reinterpret_cast<CUcontext>(&device_at(index));
  return CUDA_SUCCESS;
}

CUresult primary_state(CUdevice index, unsigned* flags, int* active) {
  *flags = 0;
  *active = device_at(index).context_id.load(std::memory_order_relaxed) != 0 ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult context_id(CUcontext context, unsigned long long* id) {
  device const* const named = context != nullptr ? reinterpret_cast<device*>(context) : this_thread.current();
  if (named == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  *id = named->context_id.load(std::memory_order_relaxed);
  return *id != 0 ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult current_context(CUcontext* context) {
  *context = reinterpret_cast<CUcontext>(this_thread.current());
  return CUDA_SUCCESS;
}

CUresult context_device(CUdevice* index) {
  if (this_thread.current() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  *index = get_ordinal(index_of(*this_thread.current()));
  return CUDA_SUCCESS;
}

CUresult set_context(CUcontext context) {
  this_thread.depth = std::max<std::size_t>(this_thread.depth, 1);
  this_thread.contexts.at(this_thread.depth - 1) = reinterpret_cast<device*>(context);
  return CUDA_SUCCESS;
}

CUresult load_module(CUmodule* module, void const* image) {
  if (context_status() != CUDA_SUCCESS) return context_status();
  if (is_listed("SIMULATED_REFUSES", "modules")) return CUDA_ERROR_JIT_COMPILATION_DISABLED;
  constexpr std::string_view target = ".target sm_";
  std::string_view const text = static_cast<char const*>(image);
  if (std::stoi(std::string{text.substr(text.find(target) + target.size())}) >
      setting("SIMULATED_ARCHITECTURE", 90))
    return CUDA_ERROR_INVALID_PTX;
  note_wait("loading a module", true);
  finish_work(*this_thread.current());
  *module = reinterpret_cast<CUmodule>(++the_machine().last_id);
  this_thread.current()->modules.insert(*module);
  return CUDA_SUCCESS;
}

CUresult unload_module(CUmodule module) {
  if (context_status() != CUDA_SUCCESS) return context_status();
  if (this_thread.current()->modules.erase(module) == 0)
    return fault("a dead module was unloaded"), CUDA_ERROR_INVALID_HANDLE;
  note_wait("unloading a module", false);
  if (!is_listed("SIMULATED_NO_WAIT", "unload")) finish_work(*this_thread.current());
  return CUDA_SUCCESS;
}

CUresult context_push(CUcontext context) {
  this_thread.contexts.at(this_thread.depth++) = reinterpret_cast<device*>(context);
  return CUDA_SUCCESS;
}

CUresult context_pop(CUcontext* context) {
  *context = reinterpret_cast<CUcontext>(this_thread.contexts.at(--this_thread.depth));
  return CUDA_SUCCESS;
}

/// Calls use(stream) if the handle names one.
template <class Use>
CUresult on_stream(CUstream handle, Use use) {
  CUresult status{};
  stream* found = find_stream(handle, status);
  return found != nullptr ? use(*found) : status;
}

CUresult destroy_capture(stream const& which) {
  std::lock_guard const lock{the_machine().mutex};
  which.capture->is_invalid = true;
  return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

/// Queues nothing of its own, but joins the default streams as any work does. An idle stream stays idle.
CUresult mark_time(stream& which) {
  bool const follows_legacy = which.is_blocking && !device_at(which.device).legacy.line->pending.empty();
  if (!which.is_legacy && !follows_legacy && which.line->pending.empty()) return CUDA_SUCCESS;
  return submit(which, {{}, [] {}});
}

CUresult stream_id(CUstream handle, unsigned long long* id) {
  return on_stream(handle, [id](stream& found) {
    if (found.is_capturing.load(std::memory_order_relaxed)) return destroy_capture(found);
    *id = found.id.load(std::memory_order_relaxed);
    if (!found.is_legacy) return CUDA_SUCCESS;
    std::lock_guard const lock{the_machine().mutex};
    return mark_time(found);
  });
}

CUresult stream_context(CUstream handle, CUcontext* context) {
  return on_stream(handle, [context](stream const& found) {
    *context = reinterpret_cast<CUcontext>(&device_at(found.device));
    return CUDA_SUCCESS;
  });
}

CUresult is_capturing(CUstream handle, CUstreamCaptureStatus* status) {
  return on_stream(handle, [status](stream const& found) {
    *status = found.is_capturing.load(std::memory_order_relaxed) ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                                                 : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
  });
}

CUresult capture_info(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* captured,
                      CUgraphNode const** nodes, std::size_t* count) {
  return on_stream(handle, [=](stream const& found) {
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (found.capture == nullptr) return CUDA_SUCCESS;
    *status = found.capture->is_invalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    *id = found.capture->capture_id;
    *captured = reinterpret_cast<CUgraph>(found.capture.get());
    if (nodes != nullptr) *nodes = reinterpret_cast<CUgraphNode const*>(found.last_nodes.data());
    if (count != nullptr) *count = found.last_nodes.size();
    return CUDA_SUCCESS;
  });
}

using edge_data = std::array<unsigned char, 8>;

CUresult capture_info_with_edges(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* captured,
                                 CUgraphNode const** nodes, edge_data const** edges, std::size_t* count) {
  *edges = nullptr;
  return capture_info(handle, status, id, captured, nodes, count);
}

CUresult destroy_stream(CUstream handle) {
  return on_stream(handle, [](stream& target) {
    close_stream(target);
    return CUDA_SUCCESS;
  });
}

CUresult get_green_context(CUstream handle, void** context) {
  return on_stream(handle, [context](stream const& target) {
    *context = device_at(target.device).is_green ? &device_at(target.device) : nullptr;
    return CUDA_SUCCESS;
  });
}

CUresult exchange_capture_mode(CUstreamCaptureMode* mode) {
  *mode = static_cast<CUstreamCaptureMode>(std::exchange(this_thread.capture_mode, *mode));
  return CUDA_SUCCESS;
}

/// Going into relaxed mode can fail like any call. Coming out takes effect regardless, as nothing could be done.
CUresult exchange_or_fail(CUstreamCaptureMode* mode) {
  bool const relaxes = *mode == CU_STREAM_CAPTURE_MODE_RELAXED && this_thread.capture_mode != *mode;
  return relaxes ? counted<exchange_capture_mode, false, on_failure::unknown_error>(mode)
                 : counted<exchange_capture_mode, false, on_failure::takes_effect>(mode);
}

template <class Use>
CUresult on_event(CUevent handle, Use use) {
  auto* found = reinterpret_cast<event*>(handle);
  if (the_machine().events.count(found) == 0) return fault("a destroyed event was used"), CUDA_ERROR_INVALID_HANDLE;
  return device_at(found->device).is_dead ? CUDA_ERROR_ILLEGAL_ADDRESS : use(*found);
}

CUresult event_create(CUevent* handle, unsigned /*flags*/) {
  if (context_status() != CUDA_SUCCESS) return context_status();
  *handle = reinterpret_cast<CUevent>(
      *the_machine().events.insert(new event{index_of(*this_thread.current()), {}, {}, {}}).first);
  return CUDA_SUCCESS;
}

CUresult event_destroy(CUevent handle) {
  return on_event(handle, [](event& found) {
    the_machine().events.erase(&found);
    delete &found;
    return CUDA_SUCCESS;
  });
}

CUresult event_record(CUevent handle, CUstream on) {
  return on_event(handle, [on](event& recorded) {
    return on_stream(on, [&recorded](stream& found) {
      if (found.device != recorded.device)
        return fault("an event was recorded in another context"), CUDA_ERROR_INVALID_HANDLE;
      recorded.capture = found.capture;
      recorded.nodes = found.last_nodes;
      if (found.capture != nullptr) return CUDA_SUCCESS;
      CUresult const result = mark_time(found);
      recorded.work = found.line->snapshot();
      return result;
    });
  });
}

template <bool Waits>
CUresult event_ask(CUevent handle) {
  if (!allows_unsafe_call()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return on_event(handle, [](event const& found) {
    if (Waits) note_wait("an event", false);
    if (Waits && !found.work.empty()) found.work.back().reach();
    return found.work.empty() || found.work.back().is_passed() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
}

CUresult join_capture(stream& joining, std::shared_ptr<graph> const& open, node_list const& nodes) {
  if (joining.capture != nullptr && joining.capture != open) return destroy_capture(joining);
  joining.capture = open;
  joining.is_capturing = true;
  the_machine().capturing.insert(&joining);
  joining.last_nodes.insert(joining.last_nodes.end(), nodes.begin(), nodes.end());
  return CUDA_SUCCESS;
}

CUresult node_dependencies_with_edges(CUgraphNode handle, CUgraphNode* sources, edge_data* edges,
                                      std::size_t* count) {
  graph_node const& node = *reinterpret_cast<graph_node*>(handle);
  bool const is_programmatic = node.work.what == operation::kind::programmatic_kernel;
  constexpr auto lossy_query = static_cast<CUresult>(402);
  if (is_programmatic && sources != nullptr && edges == nullptr) return lossy_query;
  for (std::size_t index = 0; sources != nullptr && index < *count; ++index) {
    sources[index] = reinterpret_cast<CUgraphNode>(node.dependencies.at(index));
    if (edges != nullptr) edges[index] = is_programmatic ? edge_data{1, 0, 1} : edge_data{};
  }
  *count = node.dependencies.size();
  return CUDA_SUCCESS;
}

CUresult node_dependencies(CUgraphNode handle, CUgraphNode* sources, std::size_t* count) {
  return node_dependencies_with_edges(handle, sources, nullptr, count);
}

CUresult stream_wait_event(CUstream on, CUevent handle, unsigned /*flags*/) {
  return on_event(handle, [on](event const& awaited) {
    return on_stream(on, [&awaited](stream& found) {
      if (auto const open = awaited.capture.lock()) return join_capture(found, open, awaited.nodes);
      if (found.capture != nullptr) return destroy_capture(found);
      found.line->wait_for(awaited.work);
      return mark_time(found);
    });
  });
}

CUresult stream_query(CUstream handle) {
  return on_stream(handle, [](stream& found) {
    if (found.capture != nullptr) return destroy_capture(found);
    if (CUresult const result = found.is_legacy ? mark_time(found) : CUDA_SUCCESS) return result;
    return found.line->pending.empty() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
}

std::atomic<std::uint32_t>& word_at(CUdeviceptr address) {
  return *reinterpret_cast<std::atomic<std::uint32_t>*>(address);
}

CUresult write_value(CUstream handle, CUdeviceptr address, cuuint32_t value, unsigned /*flags*/) {
  return on_stream(handle, [=](stream& found) { return submit(found, {{}, [=] { word_at(address) = value; }}); });
}

// Only the host or another process can end the wait.
CUresult wait_for_value(CUstream handle, CUdeviceptr address, cuuint32_t value, unsigned /*flags*/) {
  auto const wait = [=] {
    while (static_cast<std::int32_t>(word_at(address) - value) < 0)
      std::this_thread::sleep_for(std::chrono::microseconds{20});
  };
  return on_stream(handle, [=](stream& found) { return submit(found, {{}, wait}); });
}

CUresult user_object_create(CUuserObject* object, void* data, CUhostFn destroy, unsigned /*count*/,
                            unsigned /*flags*/) {
  *object = reinterpret_cast<CUuserObject>(new std::shared_ptr<void>{data, [destroy](void* held) {
                                                                       bool const before = std::exchange(
                                                                           this_thread.in_host_function, true);
                                                                       destroy(held);
                                                                       this_thread.in_host_function = before;
                                                                     }});
  return CUDA_SUCCESS;
}

CUresult user_object_release(CUuserObject object, unsigned /*count*/) {
  delete reinterpret_cast<std::shared_ptr<void>*>(object);
  return CUDA_SUCCESS;
}

CUresult graph_retain(CUgraph owner, CUuserObject object, unsigned count, unsigned /*flags*/) {
  reinterpret_cast<graph*>(owner)->user_objects.push_back(*reinterpret_cast<std::shared_ptr<void>*>(object));
  return user_object_release(object, count);
}

}  // namespace

CUresult synchronize_stream(CUstream handle) {
  return on_stream(handle, [](stream& found) {
    if (found.capture != nullptr) return destroy_capture(found);
    note_wait("a stream", false);
    CUresult const result = found.is_legacy ? mark_time(found) : CUDA_SUCCESS;
    found.line->end().reach();
    return result;
  });
}

CUresult synchronize_context() {
  if (context_status() != CUDA_SUCCESS) return context_status();
  note_wait("synchronizing a context", false);
  for (stream const* each : the_machine().capturing) each->capture->is_invalid = true;
  finish_work(*this_thread.current());
  return CUDA_SUCCESS;
}

CUresult create_stream(CUstream* handle, unsigned flags) {
  if (context_status() != CUDA_SUCCESS) return context_status();
  for (stream& each : the_machine().streams) {
    if (each.is_alive) continue;
    open_stream(each, index_of(*this_thread.current()), flags != CU_STREAM_NON_BLOCKING);
    *handle = reinterpret_cast<CUstream>(&each);
    return CUDA_SUCCESS;
  }
  return CUDA_ERROR_OUT_OF_MEMORY;
}

// It runs on a thread of its own while every other call is stalled, which is the worst that the driver does.
CUresult launch_host_function(CUstream handle, CUhostFn function, void* data) {
  auto const run = [=] {
    this_thread.in_host_function = true;
    function(data);
  };
  return on_stream(handle, [=](stream& found) { return submit(found, {{}, [=] { std::thread{run}.join(); }}); });
}

void add_stream_calls(entry_points& table, int api_version) {
  if (api_version >= 12030) {
    table.insert({{"cuStreamGetCaptureInfo", locking<capture_info_with_edges>()},
                  {"cuGraphNodeGetDependencies", locking<node_dependencies_with_edges>()},
                  {"cuStreamGetGreenCtx", locking<get_green_context>()}});
  }
  table.insert({{"cuDevicePrimaryCtxRetain", locking<primary_retain>()},
                {"cuDevicePrimaryCtxGetState", lock_free<primary_state>()},
                {"cuCtxGetId", lock_free<context_id>()},
                {"cuCtxGetCurrent", lock_free<current_context>()},
                {"cuCtxGetDevice", lock_free<context_device>()},
                {"cuCtxPushCurrent", lock_free<context_push>()},
                {"cuCtxPopCurrent", lock_free<context_pop, on_failure::takes_effect>()},
                {"cuStreamGetId", lock_free<stream_id>()},
                {"cuStreamGetCtx", lock_free<stream_context>()},
                {"cuStreamSynchronize", locking<synchronize_stream>()},
                {"cuStreamQuery", locking<stream_query>()},
                {"cuStreamWriteValue32", locking<write_value>()},
                {"cuStreamWaitValue32", locking<wait_for_value>()},
                {"cuStreamWaitEvent", locking<stream_wait_event>()},
                {"cuStreamIsCapturing", lock_free<is_capturing>()},
                {"cuStreamGetCaptureInfo", locking<capture_info>()},
                {"cuThreadExchangeStreamCaptureMode", reinterpret_cast<void*>(exchange_or_fail)},
                {"cuEventCreate", locking<event_create>()},
                {"cuEventRecord", locking<event_record>()},
                {"cuEventQuery", locking<event_ask<false>>()},
                {"cuEventSynchronize", locking<event_ask<true>>()},
                {"cuEventDestroy", locking<event_destroy, on_failure::takes_effect>()},
                {"cuCtxSetCurrent", lock_free<set_context>()},
                {"cuCtxSynchronize", locking<synchronize_context>()},
                {"cuModuleLoadData", locking<load_module>()},
                {"cuModuleUnload", locking<unload_module>()},
                {"cuStreamCreate", locking<create_stream>()},
                {"cuStreamDestroy", locking<destroy_stream>()},
                {"cuLaunchHostFunc", locking<launch_host_function>()},
                {"cuGraphNodeGetDependencies", locking<node_dependencies>()},
                {"cuUserObjectCreate", locking<user_object_create>()},
                {"cuUserObjectRelease", locking<user_object_release>()},
                {"cuGraphRetainUserObject", locking<graph_retain>()}});
}

}  // namespace simulator
