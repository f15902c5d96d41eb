#pragma once

#include "graph.hpp"
#include "simulator.hpp"
#include "work.hpp"

#include <cuda.h>

#include <array>
#include <atomic>
#include <mutex>
#include <set>
#include <thread>

namespace simulator {

// What berth asks on its fast path is atomic, so that the machine's lock does not hide races from ThreadSanitizer.
struct stream {
  std::atomic<bool> is_alive{false};
  std::atomic<bool> is_capturing{false};
  std::atomic<unsigned long long> id{0};
  int device = 0;
  bool is_blocking = false;
  bool is_legacy = false;
  std::shared_ptr<timeline> line;
  std::shared_ptr<graph> capture;
  node_list last_nodes;
};

struct device {
  std::atomic<unsigned long long> context_id{0};  ///< Zero while it has no context.
  std::atomic<bool> is_dead{false};
  std::size_t used_bytes = 0;
  std::set<void*> modules;
  unsigned enabled_peers = 0;  ///< A bit for each device whose cuMemAlloc memory it may use.
  stream legacy;
  std::vector<std::shared_ptr<timeline>> timelines;  ///< Those of destroyed streams too.
  std::set<stream*> blocking_streams;
  bool is_extra = false, is_green = false;  ///< For a second context on device 0.
};

struct event {
  int device = 0;
  std::vector<point> work;
  std::weak_ptr<graph> capture;  ///< If it was recorded within one, after `nodes`.
  node_list nodes;
};

/// The bytes behind one or more address ranges.
struct storage {
  storage(std::size_t bytes, std::size_t& account, char* borrowed, bool is_on_host);
  storage(storage const&) = delete;
  storage& operator=(storage const&) = delete;
  ~storage();

  char* data();

  /// Puts the bytes in a file: a new one, or the one given. Its size, past the bytes, tells the device.
  void keep_in_file(int device, int given = -1);
  int file() const noexcept { return file_; }

  std::size_t const bytes;
  bool const is_on_host;
  bool is_rdma_capable = false, is_broken = false;
  int mapping_call_count = 0;  ///< In progress.

 private:
  std::size_t& account_;
  char* data_;
  bool const is_borrowed_;
  int file_ = -1;
};

struct range {
  enum class kind { device, managed, driver_pinned, registered, mapped };

  kind what = kind::device;
  int device = 0;
  unsigned accessible_from = 0;  ///< A bit for each device.
  std::shared_ptr<storage> memory;
};

constexpr int most_devices = 12;

int setting(char const* variable, int otherwise);

/// Whether a variable's list has the word.
bool is_listed(char const* variable, std::string const& word);

struct machine {
  std::recursive_mutex mutex;
  int const device_count = setting("SIMULATED_DEVICES", 3);
  int const peer_count = setting("SIMULATED_PEERS", most_devices);
  std::array<device, most_devices> devices;
  std::array<stream, 4096> streams;  ///< A new stream takes the lowest free handle.
  std::set<event*> events;
  std::set<stream*> capturing;
  unsigned long long last_id = 0;
  bool was_reset = false;

  std::size_t device_capacity = std::size_t{8} << 30, host_capacity = std::size_t{16} << 30, host_bytes = 0;
  std::map<char const*, range> ranges;
  std::map<CUmemGenericAllocationHandle, std::shared_ptr<storage>> handles;
  std::deque<std::pair<char*, std::size_t>> freed_addresses;  ///< Given out again first, as the driver does.
  std::map<char const*, std::weak_ptr<storage>> last_mapped;
  std::size_t replaced_pages = 0, imported_bytes = 0, broken_mapping_count = 0;
  std::size_t host_slab_bytes = 0;  ///< The part of host_bytes that is not in pages.
  use_history by_storage, by_address;

  std::vector<std::string> faults;
  std::atomic<long> calls_until_failure{-1};
  std::atomic<std::size_t> stalls{0};
  std::set<std::pair<char const*, int>> advice;  ///< Each page, with each kind of advice on it.
};

machine& the_machine();
void fault(std::string const& what);

struct thread_state {
  std::array<device*, 8> contexts;
  std::size_t depth;
  int capture_mode;  ///< A CUstreamCaptureMode.
  bool must_not_wait;
  std::size_t calls;
  bool is_slow;
  bool in_host_function;
  cudaError_t last_error;
  std::array<stream*, most_devices> own_streams;

  device* current() const { return depth > 0 ? contexts.at(depth - 1) : nullptr; }
};
extern thread_local thread_state this_thread;

int index_of(device const& which);
/// The GPU that the context at an index is on.
int get_ordinal(int index);
/// Why a call that needs the current context cannot be made, if it cannot.
CUresult context_status();
void start_context(device& which);
void reset(device& which);
void finish_work(device& which);

/// For each call that waits. A `stalling` one holds up other threads meanwhile.
void note_wait(char const* call, bool is_stalling);

/// Null, with the reason in `status`, if the handle names no stream.
stream* find_stream(CUstream handle, CUresult& status);
void open_stream(stream& made, int device, bool is_blocking);
void close_stream(stream& leaving);
/// Queues the work, or adds it to the stream's capture.
CUresult submit(stream& to, operation const& work);
/// For a call that is forbidden during a capture unless the thread is relaxed. False if it destroyed one.
bool allows_unsafe_call();

/// Calls visit(view, bytes) for each piece of storage behind a range. Other memory is pageable, and its own view.
void for_each_piece(char const* start, std::size_t bytes, std::function<void(char*, std::size_t)> const& visit);
bool is_accessible(char const* start, std::size_t bytes, int device, operation::kind by);
void release_memory_of(int device);

using entry_points = std::map<std::string, void*>;
void add_stream_calls(entry_points& table, int api_version);
void add_memory_calls(entry_points& table);

enum class on_failure { unknown_error, out_of_memory, takes_effect };

/// Wraps a driver call: counts it, and perhaps makes it fail.
template <auto Call, bool Locks, on_failure Failure, class... Arguments>
CUresult counted(Arguments... arguments) {
  machine& all = the_machine();
  if (this_thread.in_host_function) {
    fault("a host function called CUDA");
    return CUDA_ERROR_NOT_PERMITTED;
  }
  if (this_thread.is_slow) std::this_thread::sleep_for(std::chrono::milliseconds{5});
  ++this_thread.calls;
  auto& countdown = all.calls_until_failure;
  bool const fails =
      countdown.load(std::memory_order_relaxed) >= 0 && countdown.fetch_sub(1, std::memory_order_relaxed) == 0;
  if (fails) this_thread.must_not_wait = false;
  if (fails && Failure == on_failure::out_of_memory) return CUDA_ERROR_OUT_OF_MEMORY;
  if (fails && Failure == on_failure::unknown_error) return CUDA_ERROR_UNKNOWN;
  std::unique_lock lock{all.mutex, std::defer_lock};
  if (Locks) lock.lock();
  CUresult const result = Call(arguments...);
  return fails ? CUDA_ERROR_UNKNOWN : result;
}

template <auto Call, bool Locks, on_failure Failure, class... Arguments>
void* wrap(CUresult (* /*call*/)(Arguments...)) {
  return reinterpret_cast<void*>(&counted<Call, Locks, Failure, Arguments...>);
}

template <auto Call, on_failure Failure = on_failure::unknown_error>
void* locking() {
  return wrap<Call, true, Failure>(Call);
}

template <auto Call, on_failure Failure = on_failure::unknown_error>
void* lock_free() {
  return wrap<Call, false, Failure>(Call);
}

// The runtime's calls are made of these.
CUresult synchronize_stream(CUstream handle);
CUresult copy_async(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream handle);
CUresult copy(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream handle, operation::kind what);
CUresult allocate_range(void** start, std::size_t bytes, range::kind what);
CUresult free_range(void* start, std::initializer_list<range::kind> kinds);
CUresult register_host(void* start, std::size_t bytes, unsigned flags);
CUresult create_stream(CUstream* handle, unsigned flags);
CUresult launch_host_function(CUstream handle, CUhostFn function, void* data);
CUresult synchronize_context();
CUresult enable_peer_access(CUcontext context, unsigned flags);

}  // namespace simulator
