#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

/// A stand-in for the CUDA driver and runtime, as libcuda.so.1, with the weakest behaviour that their documentation
/// allows. Beyond that it grants only what tests/gpu/assumptions.cpp checks: that freeing device or managed memory,
/// and loading or unloading a module, wait for the device. Queued work runs only when something waits for it.
/// The host cannot touch device memory.
///
/// It has three devices of 8 GiB, which are all peers. These variables change that when a process starts:
///
///   SIMULATED_DEVICES    How many there are, up to 12
///   SIMULATED_PEERS      How many of the first devices are each other's peers. None may have more than eight
///   SIMULATED_DRIVER     The driver's version
///   SIMULATED_WITHOUT    The device attributes that are zero, by number, with commas between them
///   SIMULATED_REFUSES    Any of: registering, rdma, host_pages, modules, rdma_access (in cuMemSetAccess, as on
///   WSL2),
///                        direct_io (the kernel cannot pin host pages), large_ranges (of 32 GiB or more, as on
///                        Jetson)
///   SIMULATED_MAPPING_MICROSECONDS   How long cuMemMap and cuMemUnmap take
///   SIMULATED_INTEGRATED If 1, the GPUs share the host's memory, and cuMemGetInfo reports little of it as free
///   SIMULATED_ARCHITECTURE    The compute capability, such as 70
///   SIMULATED_HOST_PAGE_KIB   What getpagesize() reports, and what advice is rounded to
///   SIMULATED_CGROUP_MIB      The process's memory limit. Slabs count towards it, and pages do not
///   SIMULATED_CGROUP_PAGES    If 1, pages count too, as kernel memory
///   SIMULATED_NO_WAIT    Any of: unload, free. That call then returns at once
namespace simulator {

/// Queues work that uses a range. `effect` gets the host's view of the range's first bytes.
void queue(cudaStream_t stream, void const* start, std::size_t bytes, std::function<void(char*)> effect);

/// Queues an empty kernel that a capture joins to its predecessors by programmatic edges.
void queue_programmatic(cudaStream_t stream);

/// Makes a second context on device 0 current, until pop_context() destroys it. Waiting for the primary context
/// covers the work of a green context, but not that of one from cuCtxCreate.
void push_new_context(bool is_green);
void pop_context();

/// Every later cuMemMap of the page at this address fails.
void break_page(void const* address);
/// The number of such failures.
std::size_t count_broken_mappings();

/// Says that the host uses a range now.
void touch_from_host(void const* start, std::size_t bytes);

/// Lets a stream run up to `steps` pieces of its work.
void advance(cudaStream_t stream, std::size_t steps);

/// What the program did wrong since the last call: racing uses, unmapping under work, dead handles, and the like.
std::vector<std::string> take_faults();

/// Until allow_waits(), it is a fault for this thread to wait, or to make a call that holds up other threads,
/// unless the driver has first been short of memory, or a device has been reset.
void forbid_waits();
void allow_waits();

/// The calls so far, in any thread, that would have held up other threads while the device was busy.
std::size_t stalls();

/// Makes one driver call fail, after `calls` more have succeeded. A negative number cancels that.
void fail_after(long calls);
bool failure_is_pending();

/// Each of its driver calls then takes a few milliseconds.
void slow_this_thread();

/// As after a faulting kernel: every call in the current device's context fails, until it is reset.
void kill_context();

void set_device_capacity(std::size_t bytes);
/// For pinned and managed memory together.
void set_host_capacity(std::size_t bytes);

/// This thread's.
std::size_t driver_calls();
/// Without allocations of one byte, which berth keeps for its waits.
std::size_t held_bytes();
std::size_t live_mappings();
/// How often other memory has come to an address that had a page, at the last call or since.
std::size_t take_replaced_pages();
std::size_t loaded_modules();
bool has_context(int device);
bool has_pending_work(cudaStream_t stream);
/// Whether any advice stands on a managed address.
bool has_advice(void const* address);

}  // namespace simulator
